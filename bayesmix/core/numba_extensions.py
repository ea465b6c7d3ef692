"""Three additions to Numba that keep the first compile short. `compiled` is how the package uses them.

- Numba optimises each function and makes machine code of it, and does both again in each of its callers, all the
  way up. A *step* is only translated, and that work is done once, in the kernel that needs it.
- Numba passes a tuple by value, at about nine words for each array in it. A `Reference` to one is a single word.
- `call_at` calls a function by its address, so that the caller need not be compiled with it.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from itertools import accumulate
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)

_WORD = ir.IntType(64)


class _StepLibrary(JITCodeLibrary):
    """The code of one step, simplified but not linked with what it calls, nor made into machine code."""

    def finalize(self) -> None:
        self._finalized = True

    def with_callees(self) -> list[Any]:
        """Each after one of its callers, since the linker drops a function that nothing calls yet."""
        return list(dict.fromkeys([self, *self._linking_libraries]))


def register_step(function: Callable[..., Any], options: dict[str, Any]) -> None:
    """Let compiled code call `function`, with all its arguments and by position."""

    @cache
    def translated(arguments: tuple[Any, ...]) -> Any:
        flags = cpu_target.options.parse_as_flags(compiler.Flags(), {"nopython": True, **options})
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _StepLibrary(target.codegen(), function.__name__)
        return compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)

    class Template(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            return None if keywords else translated(tuple(map(types.unliteral, arguments))).signature

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        step = translated(signature.args)
        context.add_linking_libs(step.library.with_callees())
        return context.call_internal(builder, step.fndesc, signature, values)

    infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(call)


class Reference(types.Type):
    """The address of a named tuple's fields, which lie on the stack for the length of a call from Python."""

    def __init__(self, cls: Any, field_types: tuple[Any, ...]) -> None:
        self.fields = dict(zip(cls._fields, field_types, strict=True))
        # The name identifies the type, and is part of every symbol that takes it, so it is kept short.
        digest = hashlib.sha256(f"{cls.__module__}{self.fields}".encode()).hexdigest()[:12]
        super().__init__(f"{cls.__name__}_{digest}")

    def offsets(self, context: Any) -> list[int]:
        """In words: of each field, and then of the end."""
        sizes = (context.get_abi_sizeof(context.get_value_type(each)) for each in self.fields.values())
        return list(accumulate(((size + 7) // 8 for size in sizes), initial=0))

    def address_of(self, context: Any, builder: Any, start: Any, name: str) -> Any:
        offset = self.offsets(context)[list(self.fields).index(name)]
        word = builder.gep(builder.bitcast(start, _WORD.as_pointer()), [_WORD(offset)], inbounds=True)
        return builder.bitcast(word, context.get_value_type(self.fields[name]).as_pointer())


register_model(Reference)(models.OpaqueModel)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:
        return reference.fields.get(name)


@cache
def _scalars_in(aggregate: Any) -> list[tuple[int, ...]]:
    """The path of indices to each."""
    if not isinstance(aggregate, ir.Aggregate):
        return [()]
    return [(index, *path) for index, part in enumerate(aggregate.elements) for path in _scalars_in(part)]


@lower_getattr_generic(Reference)
def _load_field(context: Any, builder: Any, reference: Reference, start: Any, name: str) -> Any:
    """A tuple cannot change. Told so, LLVM moves these loads out of loops, which can then be vectorised.

    It forgets that when it splits the load of an aggregate, so each scalar is loaded alone.
    """
    address = reference.address_of(context, builder, start, name)
    layout = context.get_value_type(reference.fields[name])
    field = layout(None)
    for path in _scalars_in(layout):
        scalar = builder.load(cgutils.gep_inbounds(builder, address, 0, *path))
        scalar.set_metadata("invariant.load", builder.module.add_metadata([]))
        field = builder.insert_value(field, scalar, path) if path else scalar
    return field


@unbox(Reference)
def _store_fields(reference: Reference, value: Any, c: Any) -> NativeValue:
    start = cgutils.alloca_once(c.builder, _WORD, size=reference.offsets(c.context)[-1])
    failed = cgutils.false_bit
    for position, (name, field_type) in enumerate(reference.fields.items()):
        item, address = (
            c.pyapi.tuple_getitem(value, position),
            reference.address_of(c.context, c.builder, start, name),
        )
        if isinstance(field_type, types.Array):
            # Its type was read from this very array, so Numba's checks, which are slow to compile, can go.
            c.pyapi.numba_array_adaptor(item, c.builder.bitcast(address, cgutils.voidptr_t))
        else:
            field = c.unbox(field_type, item)
            c.builder.store(field.value, address)
            failed = c.builder.or_(failed, field.is_error)
    # Passing the address through an empty instruction keeps the invariant loads after these stores.
    start = c.builder.asm(ir.FunctionType(start.type, [start.type]), "", "=r,0,~{memory}", [start], True)
    return NativeValue(c.builder.bitcast(start, cgutils.voidptr_t), failed)


@intrinsic
def call_at(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the `numba.cfunc` at `address`. It must take just these types, and return nothing."""

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = cgutils.unpack_tuple(builder, values[1])
        callee = ir.FunctionType(context.get_value_type(types.none), [value.type for value in given])
        return builder.call(builder.inttoptr(values[0], callee.as_pointer()), given)

    return types.none(address, arguments), call
