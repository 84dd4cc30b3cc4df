"""A producer and a consumer of DLPack capsules, written from the specification and apart from the package's."""

import ctypes
import struct

TENSOR = "QiiiBBHQQQ"  # data, device type and id, ndim, code, bits, lanes, shape, strides, byte_offset
Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
NAMES = {False: (b"dltensor", b"used_dltensor"), True: (b"dltensor_versioned", b"used_dltensor_versioned")}


def python_api(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


new_capsule = python_api("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, Deleter)
capsule_pointer = python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
rename_capsule = python_api("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)


class Producer:
    """An array of `count` bytes at an address. It counts its live exports, and records the streams it is given."""

    def __init__(self, address, count, device, flags=0, major=1, on_stream=None):
        self.device, self.on_stream = device, on_stream
        self.exports, self.streams = 0, []
        self.shape = ctypes.c_int64(count)
        # The first element is 16 bytes after `data`, and null strides mean row-major order.
        self.tensor = struct.pack(TENSOR, address - 16, *device, 1, 1, 8, 1, ctypes.addressof(self.shape), 0, 16)
        self.versioned = ctypes.create_string_buffer(struct.pack("IIQQQ", major, 0, 0, 0, flags) + self.tensor)
        self.destructor = Deleter(self.destroyed)

    def destroyed(self, capsule):
        self.exports -= 1

    def export(self, managed, versioned, stream):
        self.exports += 1
        self.streams.append(stream)
        if self.on_stream:
            self.on_stream(stream)
        return new_capsule(managed, NAMES[versioned][0], self.destructor)

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        assert max_version[0] == 1 and copy is False
        return self.export(self.versioned, True, stream)


class LegacyProducer(Producer):
    def __dlpack__(self, stream=None):
        self.legacy = ctypes.create_string_buffer(self.tensor + bytes(16))
        return self.export(self.legacy, False, stream)


class Consumer:
    """Takes over an array's capsule. delete calls its deleter without the GIL."""

    def __init__(self, array, versioned=True, **options):
        capsule = array.__dlpack__(**options, **({"max_version": (1, 1)} if versioned else {}))
        self.managed = capsule_pointer(capsule, NAMES[versioned][0])
        rename_capsule(capsule, NAMES[versioned][1])
        if versioned:
            major, _, _, self.deleter, flags, *tensor = struct.unpack(
                "IIQQQ" + TENSOR, ctypes.string_at(self.managed, 80)
            )
            assert (major, flags) == (1, 0)
        else:
            *tensor, _, self.deleter = struct.unpack(TENSOR + "QQ", ctypes.string_at(self.managed, 64))
        data, device_type, device_id, dims, code, bits, lanes, shape, strides, offset = tensor
        self.address, self.device, self.dtype = data + offset, (device_type, device_id), (code, bits, lanes)
        self.shape, self.strides = (tuple((ctypes.c_int64 * dims).from_address(at)) for at in (shape, strides))

    def delete(self):
        Deleter(self.deleter)(self.managed)
