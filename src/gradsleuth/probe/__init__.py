"""All that runs beside TensorFlow.

The probe runs inside the environment under test. So it needs only the standard library, NumPy and
TensorFlow, works on Python 3.7, and uses relative imports. `records` and the modules beside this file
never load TensorFlow.
"""
