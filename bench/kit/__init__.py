"""The GPU kit: stages that prove, time and profile hone. See docs/gpu.md."""
