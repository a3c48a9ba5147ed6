"""What a result folder holds, and how runs are compared."""
