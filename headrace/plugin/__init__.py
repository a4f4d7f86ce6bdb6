"""Iterators for training frameworks: `headrace.plugin.pytorch` and `headrace.plugin.paddle`."""
