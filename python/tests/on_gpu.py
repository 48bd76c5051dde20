"""Device memory of the stand-in for the CUDA driver, exported by DLPack as a framework would."""

import ctypes

import numpy
import railgauge

cuda = ctypes.CDLL("libcuda.so")
pointer_of_capsule = ctypes.pythonapi.PyCapsule_GetPointer
pointer_of_capsule.restype, pointer_of_capsule.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]


class DeviceArray:
    def __init__(self, values):
        self.host, self.address = numpy.array(values, numpy.float32), ctypes.c_uint64()
        self.size = ctypes.c_size_t(self.host.nbytes)
        assert cuda.cuMemAlloc_v2(ctypes.byref(self.address), ctypes.c_size_t(2 << 20)) == 0
        self.copy(self.address, ctypes.c_uint64(self.host.ctypes.data))

    def copy(self, to, source):
        stream = ctypes.c_void_p()
        assert cuda.cuStreamCreate(ctypes.byref(stream), 0) == 0
        assert cuda.cuMemcpyAsync(to, source, self.size, stream) == 0 and cuda.cuStreamSynchronize(stream) == 0

    def tolist(self):
        self.copy(ctypes.c_uint64(self.host.ctypes.data), self.address)
        return self.host.tolist()

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        assert stream > 2
        # NumPy describes the shape. The first field, the address, becomes the device's.
        capsule = self.host.__dlpack__()
        ctypes.c_uint64.from_address(pointer_of_capsule(capsule, b"dltensor")).value = self.address.value
        return capsule


with railgauge.Engine(gpu=0, shared_memory=False) as engine, railgauge.Communicator(gpu=0) as world:
    source, cache, gathered = DeviceArray([1, 2, 3, 4]), DeviceArray([0] * 4), DeviceArray([0] * 4)
    peer = engine.connect(engine.listen("127.0.0.1:0"))
    ticket, landing = peer.expect(engine.register(cache, "writable").pages(8, [1, 0]))
    engine.write(ticket, engine.register(source).pages(8, [0, 1]))
    landing.wait()
    world.allgather(cache, gathered)
    assert gathered.tolist() == [3, 4, 1, 2]
print("done")
