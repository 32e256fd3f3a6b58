"""Runs, checks, times and tabulates a suite of kernels under several contenders."""
