"""Purity tables: the library functions, methods and values that have no observable effect."""

from __future__ import annotations

import builtins
import sys
from types import BuiltinFunctionType, MethodType, ModuleType

from autopar.analysis.concurrency.lazy_numpy import np


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, slice, type(...)})

_BUILTINS = words(
    "abs all any ascii bin bool bytearray bytes callable chr complex dict divmod enumerate filter "
    "float format frozenset hash hex int isinstance issubclass len list map max min oct ord pow "
    "range repr reversed round set slice sorted str sum tuple type zip"
)
# Every public function and class of these.
_MODULES = words(
    "math cmath statistics base64 binascii re string textwrap html unicodedata urllib.parse "
    "itertools fractions decimal hashlib _hashlib _blake2 numpy.linalg numpy.fft"
)
_FUNCTIONS = words(
    "json.loads json.dumps zlib.compress zlib.decompress zlib.crc32 zlib.adler32 gzip.compress "
    "gzip.decompress _struct.pack _struct.unpack copy.copy copy.deepcopy functools.partial "
    "_functools.reduce collections.Counter collections.OrderedDict collections.deque "
    "collections.defaultdict operator.itemgetter operator.attrgetter pathlib.Path "
    "pathlib.PurePath posixpath.join posixpath.basename posixpath.dirname posixpath.splitext "
    "datetime.date datetime.datetime datetime.timedelta dataclasses.replace dataclasses.asdict "
    "_io.BytesIO _io.StringIO numpy.random.default_rng numpy.random._generator.default_rng"
)
# How their names begin.
_NUMPY_EFFECTS = tuple(
    words(
        "load save set put fill copyto place fromfile genfrom fromregex memmap show info errstate "
        "printoptions nditer nan_to_num"
    )
)

READING_METHODS = words(
    # str, bytes, numbers, and the builtin containers
    "capitalize casefold center count decode encode endswith expandtabs find format format_map "
    "hex index isalnum isalpha isascii isdecimal isdigit islower isnumeric isspace istitle isupper "
    "join ljust lower lstrip partition removeprefix removesuffix replace rfind rindex rjust "
    "rpartition rsplit rstrip split splitlines startswith strip swapcase title translate upper "
    "zfill bit_length bit_count conjugate is_integer to_bytes from_bytes copy get items keys "
    "values difference intersection union isdisjoint issubset issuperset most_common _asdict "
    "_replace fromkeys fromhex "
    # arrays
    "all any argmax argmin argsort astype clip conj cumprod cumsum diagonal dot flatten item max "
    "mean min nonzero prod ravel repeat reshape round searchsorted squeeze std sum swapaxes take "
    "tobytes tolist trace transpose var view "
    # patterns, digests, dates, paths and responses
    "match fullmatch search findall finditer sub group groups groupdict digest hexdigest "
    "isoformat strftime total_seconds joinpath with_name with_suffix with_stem as_posix "
    "relative_to json raise_for_status"
)
WRITING_METHODS = words(
    "add append appendleft clear discard extend extendleft fill insert pop popitem popleft put "
    "remove resize reverse rotate setdefault sort subtract update move_to_end difference_update "
    "intersection_update symmetric_difference_update"
)
MAKING_METHODS = words("copy split splitlines tolist flatten findall")
LOGGING_METHODS = words("debug info warning error exception critical log")

_VALUE_CLASSES = words(
    "datetime.date datetime.datetime datetime.time datetime.timedelta datetime.timezone "
    "decimal.Decimal fractions.Fraction uuid.UUID re.Pattern re.Match"
)
_AWAITERS = words("asyncio.tasks.wait_for asyncio.tasks.gather")
_SLEEPS = words("asyncio.tasks.sleep time.sleep anyio.sleep anyio._core._eventloop.sleep")
_OUTPUT = words("builtins.print pprint.pprint _warnings.warn")


def name_of(thing: object) -> str:
    """The module and name of a function or class, and nothing for any other object."""
    if type(thing) is BuiltinFunctionType and not isinstance(thing.__self__, ModuleType | None):
        return ""
    if not (isinstance(thing, type) or _is_routine(thing)):
        return ""
    return f"{getattr(thing, '__module__', None)}.{getattr(thing, '__qualname__', '')}"


def _is_routine(thing: object) -> bool:
    kind = type(thing).__name__
    return kind.endswith(("function", "function_or_method", "_ArrayFunctionDispatcher"))


def is_pure(callee: object) -> bool:
    """Whether a library's function only computes, given plain data and no `out`."""
    if type(callee) is np.ufunc:
        return True
    if type(callee) is BuiltinFunctionType and type(callee.__self__) is np.ufunc:
        return callee.__name__ != "at"
    name = name_of(callee)
    module, _, short = name.rpartition(".")
    if module == "builtins":
        is_error = isinstance(callee, type) and issubclass(callee, BaseException)
        return is_error or (short in _BUILTINS and vars(builtins).get(short) is callee)
    if module == "numpy":
        return not short.startswith(_NUMPY_EFFECTS)
    return name in _FUNCTIONS or (module in _MODULES and not short.endswith("context"))


def makes_its_result(callee: object) -> bool:
    """Whether what a pure function returns is new, so that changing it changes nothing else."""
    module, _, short = name_of(callee).rpartition(".")
    if module == "numpy":
        return short.startswith(("zeros", "ones", "empty", "full", "arange", "linspace")) or (
            short in ("array", "copy", "concatenate", "stack", "sort")
        )
    makers: tuple[str, ...] = (
        "list",
        "dict",
        "set",
        "sorted",
        "bytearray",
        "loads",
        "copy",
        "deepcopy",
    )
    makers += ("len", "int", "float", "str", "range")
    return short in makers or module in ("collections", "math") or type(callee) is np.ufunc


def only_awaits(callee: object) -> bool:
    """Whether a function only awaits the coroutines that it is given, as `asyncio.gather` does."""
    return name_of(callee) in _AWAITERS


def runs_on_thread(callee: object) -> bool:
    return name_of(callee) == "asyncio.threads.to_thread"


def sleeps(callee: object) -> bool:
    return name_of(callee) in _SLEEPS


def only_reports(callee: object) -> bool:
    """Whether a function only prints or logs, which no later call depends on."""
    module, _, short = name_of(callee).rpartition(".")
    return name_of(callee) in _OUTPUT or (module == "logging" and short in LOGGING_METHODS)


def method_only_reports(thing: object, name: str) -> bool:
    if name in LOGGING_METHODS:
        return is_a(thing, "logging", "Logger")
    return name == "update" and is_a(thing, "tqdm.std", "tqdm")


def is_a(thing: object, module: str, name: str) -> bool:
    """`isinstance`, without importing the module or asking a proxy for its class."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and issubclass(type(thing), kind)


def is_value(thing: object) -> bool:
    """Whether an object is immutable, and none of its methods has an effect."""
    kind = type(thing)
    if kind in ATOMS or issubclass(kind, np.dtype):
        return True
    if issubclass(kind, np.generic):
        return not issubclass(kind, np.void)
    is_known = is_a(thing, "pathlib", "PurePath") or is_a(thing, "enum", "Enum")
    return is_known or name_of(kind) in _VALUE_CLASSES


def is_generator_of_numbers(thing: object) -> bool:
    kinds = [("_random", "Random"), ("numpy.random", "Generator"), ("numpy.random", "RandomState")]
    return any(is_a(thing, module, name) for module, name in kinds)


def draws_globally(callee: object) -> bool:
    """Whether it is a function of `random` or `np.random` that uses the module's own stream."""
    if type(callee) is MethodType or type(callee) is BuiltinFunctionType:
        return is_generator_of_numbers(callee.__self__)
    return name_of(callee).startswith("numpy.random") and not isinstance(callee, type)
