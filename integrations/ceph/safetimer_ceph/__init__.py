"""Runs stock Ceph OSDs as SafeTimer members, and tells the monitors when one is proven dead."""
