# @package _global_
# This directory lists the ENV_ALGORITHM pairs that were measured to learn equally well in bfloat16.
precision: auto
