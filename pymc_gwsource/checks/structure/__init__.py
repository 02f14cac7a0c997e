"""The test of structure: do the data favour something that the model lacks?"""
