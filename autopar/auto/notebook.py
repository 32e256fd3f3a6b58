"""The IPython extension: `%load_ext autopar` treats cells as `autopar run` treats a script."""

from __future__ import annotations

import linecache
from types import CodeType
from typing import Any

from autopar.base.options import Options, is_enabled


def load_ipython_extension(shell: Any) -> None:
    """From now on compiles the functions and top-level loops of cells that turn out hot."""
    from autopar.auto import import_hook
    from autopar.auto.apply import apply_to_functions, apply_to_input

    if not is_enabled():
        return
    options, run_code = Options(), shell.run_code

    def run_with_autopar(code: CodeType, *arguments: Any, **keywords: Any) -> Any:
        lines = linecache.getlines(code.co_filename)
        return run_code(apply_to_input(code, lines, options), *arguments, **keywords)

    # A transformer of syntax trees would not do, as a tree cannot hold a stub.
    shell.run_code = run_with_autopar
    import_hook.install(options)
    import_hook.apply_to_loaded_modules()
    apply_to_functions(shell.user_global_ns, options)


def unload_ipython_extension(shell: Any) -> None:
    """Leaves later cells and imports alone. Functions that exist by now stay as they are."""
    from autopar.auto import import_hook

    vars(shell).pop("run_code", None)
    import_hook.uninstall()
