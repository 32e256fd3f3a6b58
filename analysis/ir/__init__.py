"""The intermediate representation (IR). Its nodes are used as `ir.For`, `ir.Load` and so on."""

from autopar.analysis.ir.nodes import *  # noqa: F403
