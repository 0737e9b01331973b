"""Rendering only: HTML pages and figures from results that other packages computed.

Nothing here decides a verdict, reads a workspace or writes a file.
"""
