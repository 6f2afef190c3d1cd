"""A second device that computes on the CPU, but that refuses host tensors where a GPU would.

It stands on torch's private means for backends in Python, and covers no k2, autocast, pinning or NCCL.
"""

import torch
from torch.utils._pytree import tree_flatten, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("strict")
DEVICE, CPU, aten = torch.device("strict", 0), torch.device("cpu"), torch.ops.aten
# The places of the arguments that CUDA also takes from the host.
MAY_BE_ON_HOST = {
    aten.copy_: {0, 1},
    aten._foreach_copy_: {0, 1},
    aten.index: {1},
    aten.index_put: {1},
    aten.index_put_: {1},
    aten._index_put_impl_: {1},
    aten._ctc_loss: {2, 3},
    aten._ctc_loss_backward: {3, 4},
}
LIBRARIES = [torch.library.Library(space, "IMPL") for space in ("aten", "_")]  # which must stay alive


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        wrapper = cls._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        wrapper.held = held
        return wrapper

    def __repr__(self):
        return f"OnDevice({self.held})"

    def __format__(self, form):
        return format(self.held, form)

    def __tensor_flatten__(self):  # so that Module.to keeps each Parameter, and swaps its contents
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(tensors, *_):
        return OnDevice(tensors["held"])

    def tolist(self):
        return self.held.tolist()

    def numpy(self):
        raise TypeError("can't convert a strict:0 tensor to numpy")

    @classmethod
    def __torch_dispatch__(cls, operation, _types, args=(), kwargs=None):
        kwargs, allowed = dict(kwargs or {}), MAY_BE_ON_HOST.get(operation.overloadpacket, ())
        checked = [arg for place, arg in enumerate(args) if place not in allowed]
        is_written = operation._schema.is_mutable and 0 not in allowed
        hosted = [t for t in tree_flatten([checked, kwargs])[0] if torch.is_tensor(t) and not t.is_strict]
        if any(tensor.ndim or (is_written and tensor is args[0]) for tensor in hosted):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {operation} got cpu too")
        stays = (kwargs.get("device") or DEVICE).type == DEVICE.type
        if "device" in kwargs:
            kwargs["device"] = CPU
        inner_args, inner_kwargs = tree_map_only(cls, lambda tensor: tensor.held, (args, kwargs))
        result = operation(*inner_args, **inner_kwargs)
        if not stays:
            return result
        given = {
            id(t.held if t.is_strict else t): t for t in tree_flatten([args, kwargs])[0] if torch.is_tensor(t)
        }

        def wrap(value):
            if operation._schema.is_mutable and id(value) in given:
                return given[id(value)]
            return cls(value) if torch.is_tensor(value) else value

        return tree_map(wrap, result)


def on_host(operation):
    """Returns a factory function for the device."""
    return lambda *args, **kwargs: OnDevice(operation(*args, **kwargs | {"device": CPU, "pin_memory": None}))


def copy_from(source, target, _non_blocking=False):
    with torch.no_grad():
        getattr(target, "held", target).copy_(getattr(source, "held", source))
    return target


def lstm_cell(from_input, from_state, cell, input_bias=None, state_bias=None):
    gates = from_input + from_state + (0 if input_bias is None else input_bias + state_bias)
    admit, keep, new, show = gates.chunk(4, dim=1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
    return show.sigmoid() * cell.tanh(), cell, gates


def install(devices):
    """Makes the module ballast.system.devices choose this device, whatever it is asked for."""
    for factory in (aten.empty.memory_format, aten.empty_strided.default):
        LIBRARIES[0].impl(factory, on_host(factory), "PrivateUse1")
    for factory in (aten.arange.default, aten.arange.start, aten.arange.start_step, aten.eye.default):
        LIBRARIES[0].impl(factory, on_host(factory), "PrivateUse1")
    LIBRARIES[0].impl("_copy_from", copy_from, "PrivateUse1")
    LIBRARIES[0].impl("_thnn_fused_lstm_cell", lstm_cell, "AutogradPrivateUse1")
    LIBRARIES[1].fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    torch.strict.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
    torch.autograd.set_multithreading_enabled(False)
    devices.pick_device = lambda *_: DEVICE
