"""Remote write messages, made and read by the protobuf library."""

import struct

import cramjam
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

STALE = struct.unpack("<d", struct.pack("<Q", 0x7FF0000000000002))[0]
HEADERS = {
    "Content-Type": "application/x-protobuf",
    "Content-Encoding": "snappy",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}
_Field = descriptor_pb2.FieldDescriptorProto
_MESSAGES = {
    "Label": [("name", 1, _Field.TYPE_STRING), ("value", 2, _Field.TYPE_STRING)],
    "Sample": [("value", 1, _Field.TYPE_DOUBLE), ("timestamp", 2, _Field.TYPE_INT64)],
    "Opaque": [("number", 15, _Field.TYPE_INT64)],
    "TimeSeries": [
        ("labels", 1, "Label"),
        ("samples", 2, "Sample"),
        ("exemplars", 3, "Opaque"),
        ("histograms", 4, "Opaque"),
    ],
    "WriteRequest": [("timeseries", 1, "TimeSeries"), ("metadata", 3, "Opaque")],
}


def _request_class():
    file = descriptor_pb2.FileDescriptorProto(name="remote.proto", package="p", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field, number, kind in fields:
            if isinstance(kind, str):
                nested = {"type": _Field.TYPE_MESSAGE, "type_name": f".p.{kind}"}
                message.field.add(name=field, number=number, label=_Field.LABEL_REPEATED, **nested)
            else:
                message.field.add(name=field, number=number, label=_Field.LABEL_OPTIONAL, type=kind)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("p.WriteRequest"))


WriteRequest = _request_class()


def message(*series):
    """A request from (labels, [(milliseconds, value), ...]), ..."""
    request = WriteRequest()
    for labels, samples in series:
        entry = request.timeseries.add()
        for name, value in sorted(labels.items()):
            entry.labels.add(name=name, value=value)
        for timestamp, value in samples:
            entry.samples.add(timestamp=timestamp, value=value)
    return request


def compressed(request):
    return bytes(cramjam.snappy.compress_raw(request.SerializeToString()))


def samples_in(body):
    """Each sample as (its labels in order, milliseconds, value)."""
    return [
        ([(label.name, label.value) for label in series.labels], sample.timestamp, sample.value)
        for series in WriteRequest.FromString(body).timeseries
        for sample in series.samples
    ]
