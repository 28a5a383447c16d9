"""ONNX models, put together field by field, so that any field can be wrong."""

FLOAT, INT8, INT64, STRING, FLOAT16, INT4, FLOAT6E2M3 = 1, 3, 7, 8, 10, 22, 27
FLOAT_DATA, INT32_DATA, INT64_DATA, RAW_DATA = 4, 5, 7, 9


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    """An integer, a string, or the bytes of a message."""
    if isinstance(content, int):
        return varint(number << 3) + varint(content)
    data = content.encode() if isinstance(content, str) else content
    return varint(number << 3 | 2) + varint(len(data)) + data


def tensor(name, shape, kind, *data):
    return b"".join([*(field(1, extent) for extent in shape), field(2, kind), field(8, name), *data])


def raw(name, array):
    return tensor(name, array.shape, FLOAT, field(RAW_DATA, array.tobytes()))


def entry(number, key, value):
    return field(number, field(1, key) + field(2, value))


def external(name, shape, location, **place):
    entries = (entry(13, key, str(value)) for key, value in {"location": location, **place}.items())
    return tensor(name, shape, FLOAT, *entries, field(14, 1))


def node(op_type, output, **attributes):
    """Each attribute is the field that holds its value."""
    fields = (field(5, field(1, name) + value) for name, value in attributes.items())
    return b"".join([field(2, output), field(4, op_type), *fields])


def constant(output, value):
    return node("Constant", output, value=field(5, value))


def graph(*initializers, nodes=()):
    return b"".join([*(field(1, one) for one in nodes), *(field(5, one) for one in initializers)])


def model(*initializers, nodes=(), more=b""):
    return field(1, 10) + field(7, graph(*initializers, nodes=nodes)) + more
