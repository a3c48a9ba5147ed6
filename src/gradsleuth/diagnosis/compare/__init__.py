"""Where two programs that should agree first part: from their courses, and then from a trace of each."""
