"""Helpers for Triton kernels, where AMD's Iris has them."""
