"""On the PYTHONPATH, it cuts a Python process and its children off from every host but this one.

An audit hook runs before the system call, so nothing leaves. Each refusal is added to the file that `REFUSED` names.
"""

import os
import sys
from pathlib import Path

LOOPBACK = (None, "", "localhost", "127.0.0.1", "::1")


def hosts_in(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        return arguments[1][:1] if isinstance(arguments[1], tuple) else ()  # or it is a Unix socket's path
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        return arguments[:1]
    return arguments[0][:1] if event == "socket.getnameinfo" else ()


def refuse(event, arguments):
    for host in hosts_in(event, arguments):
        if host not in LOOPBACK:
            with Path(os.environ["REFUSED"]).open("a", encoding="utf-8") as log:
                print(host, file=log)
            raise OSError(f"there is no network, so {host} cannot be reached")


sys.addaudithook(refuse)
