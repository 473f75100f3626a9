"""The local proxy, behind which any Matrix client is post-quantum. docs/proxy.md describes it."""
