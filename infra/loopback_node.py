"""Adds a Ray node that listens on loopback only to a head that does: python infra/loopback_node.py HEAD CPUS

`ray start` adds a node only in the mode in which Ray listens on every interface.
"""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

head, cpus = sys.argv[1:]
Node(RayParams(gcs_address=head, node_ip_address="127.0.0.1", num_cpus=int(cpus), object_store_memory=10**9))
print("Ray runtime started.", flush=True)
signal.pause()
