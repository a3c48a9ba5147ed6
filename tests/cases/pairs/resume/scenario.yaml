format: 1
title: A run that resumes from a checkpoint
reference: original
variants:
  original: train.py
  whole: {script: train.py, args: [nothing]}
  wrong_key: {script: train.py, args: [model]}
  no_slots: {script: train.py, args: [slots]}
  no_schedule: {script: train.py, args: [count]}
  no_position: {script: train.py, args: [batches]}
  no_generator: {script: train.py, args: [noise]}
