"""Bytes in: record formats, sample order and sharding, image headers and decoders."""
