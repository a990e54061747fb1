"""Estimates the cycles of single layers on Arm cores, for Tandem and its peers."""
