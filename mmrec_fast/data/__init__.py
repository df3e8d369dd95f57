"""From users' files to a `Dataset`, and the view of it that a model trains on.

This file imports nothing, so that the command line can read `options` without importing torch.
"""
