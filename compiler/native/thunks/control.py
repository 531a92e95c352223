"""Calls, conditionals and loops."""

from prejit.compat.schemas import Message
from prejit.compiler.native.code import Code


def emit_call(thunk: Message, code: Code) -> None:
    """The callee's thunks name the same buffers as the caller's."""
    code.emit(thunk.called_sequence)


def emit_conditional(thunk: Message, code: Code) -> None:
    """True takes the first branch. False, and an index that is out of range, take the last."""
    index, last = code.pointer(thunk.branch_index_buffer), len(thunk.branch_sequences) - 1
    is_predicate = thunk.branch_index_buffer.size == 1
    with code.block(f"switch ({f'*{index} ? 0 : 1' if is_predicate else f'*(int32_t*){index}'})"):
        for at, branch in enumerate(thunk.branch_sequences):
            with code.block("default:" if at == last else f"case {at}:"):
                code.emit(branch)
                code.line("break;")


def emit_while(thunk: Message, code: Code) -> None:
    """A loop whose trip count is known does not compute its condition."""
    counted = thunk.trip_count.contains_value
    bounds = f"int64_t trip = 0; trip < {thunk.trip_count.value}; trip++" if counted else ";;"
    with code.block(f"for ({bounds})"):
        if not counted:
            code.emit(thunk.cond_sequence)
            code.line(f"if (!*{code.pointer(thunk.cond_buffer)}) break;")
        code.emit(thunk.body_sequence)
