"""`nn.lesson`: backpropagation step by step, as one web page.

Python works out every formula and every number. The page's scripts only choose which to show.
"""
