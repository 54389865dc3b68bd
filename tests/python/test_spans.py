"""The extension finds the memory of every kind of array, and refuses what it would get wrong."""

import array
import pickle

import iris_shmem
import numpy as np
import pytest
from iris_shmem._core import span_of
from iris_shmem._errors import CLASS_OF_STATUS


class OnlyDLPack:
    def __init__(self, wrapped):
        self.__dlpack__ = wrapped.__dlpack__


class OldDLPack:
    def __init__(self, wrapped):
        self.__dlpack__ = lambda: wrapped.__dlpack__()


class OnlyCudaInterface:
    def __init__(self, wrapped):
        self.__cuda_array_interface__ = wrapped.__array_interface__


@pytest.fixture(params=[np.asarray, OnlyDLPack, OldDLPack, OnlyCudaInterface, "tensor"])
def wrap(request):
    if request.param == "tensor":
        return request.getfixturevalue("torch").from_numpy
    return request.param


def test_a_slice_gives_its_own_address_and_size(wrap):
    whole = np.zeros((6, 5), np.int32)
    assert span_of(wrap(whole[2:4])) == (whole.ctypes.data + 40, 40)
    assert span_of(wrap(whole[2:2]))[1] == 0


def test_a_strided_array_is_refused_unless_its_extent_is_asked_for(wrap):
    whole = np.zeros((6, 5), np.int32)
    column = wrap(whole[1:, 2])
    with pytest.raises(iris_shmem.ArgumentError, match="not contiguous"):
        span_of(column)
    assert span_of(column, strided=True) == (whole.ctypes.data + 28, 84)


def test_a_reversed_array_spans_from_its_lowest_byte():
    whole = np.zeros(8, np.int16)
    assert span_of(whole[::-1], strided=True) == (whole.ctypes.data, 16)


def test_plain_buffers_have_a_span():
    numbers = array.array("d", [1, 2, 3])
    assert span_of(numbers) == (numbers.buffer_info()[0], 24)
    assert span_of(b"abc")[1] == 3


def test_what_has_no_plain_memory_is_refused(torch):
    with pytest.raises(TypeError, match="of type list"):
        span_of([1, 2])
    with pytest.raises(iris_shmem.ArgumentError, match="pointers"):
        span_of(np.array([None]))
    with pytest.raises(iris_shmem.ArgumentError, match="neither the CPU nor a GPU"):
        span_of(torch.empty(3, device="meta"))
    with pytest.raises(iris_shmem.ArgumentError, match="lazy"):
        span_of(torch.ones(3, dtype=torch.cfloat).conj())


@pytest.mark.parametrize("kind", CLASS_OF_STATUS.values())
def test_errors_are_public_and_cross_processes(kind):
    assert getattr(iris_shmem, kind.__name__) is kind
    copy = pickle.loads(pickle.dumps(kind("why")))
    assert isinstance(copy, iris_shmem.Error) and str(copy) == "why"
