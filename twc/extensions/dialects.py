"""Users' own dialects."""

from collections.abc import Iterable

from xdsl.ir import Dialect

from twc.dialects.core.errors import Error
from twc.dialects.core.op import Op, literal_defs
from twc.framework.pass_manager import PassLike, resolve
from twc.passes.user_dialects import OWN_DIALECTS, USER_DIALECTS, UserDialect
from twc.support.arguments import check_type
from twc.support.plugins import define


def register_dialect(dialect: Dialect, lowering: PassLike | Iterable[PassLike] = ()) -> None:
    """Let IR hold the ops, types and attributes of an xDSL dialect. Registering its name again replaces it.

    lowering: the passes that replace its ops by others. The pipeline starts with them where IR has such ops.
    """
    check_type("dialect", dialect, Dialect)
    if dialect.name in OWN_DIALECTS:
        raise Error(f"twc has a dialect named '{dialect.name}' already: choose another name")
    for op in dialect.operations:
        if not op.name.startswith(f"{dialect.name}."):
            raise Error(f"the name of the op '{op.name}' must begin with its dialect's, '{dialect.name}.'")
        if issubclass(op, Op) and op.print is Op.print:
            for name in op.get_irdl_definition().properties.keys() - literal_defs(op).keys():
                raise Error(f"twc's syntax cannot show the property '{name}' of {op.name}: use literal_def")
    define(USER_DIALECTS, dialect.name, UserDialect(dialect, resolve(lowering)))
