"""wire.py RTT_MS KBIT: a slow cable between two new taps, near0 and far0. A KBIT of 0 is no limit.

It prints its process's ID once the taps exist, and goes on in the background. The taps end with it.
The lab cannot count on the kernel's netem.
"""

import contextlib
import fcntl
import os
import queue
import struct
import sys
import threading
import time

TUNSETIFF = 0x400454CA
IFF_TAP = 0x0002
IFF_NO_PI = 0x1000
# Like a router, it drops a frame that would have to queue for longer.
LONGEST_QUEUE_SECONDS = 0.25


def open_tap(name):
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TAP | IFF_NO_PI))
    return tap


def take(tap, in_flight, delay, seconds_per_byte):
    busy_until = 0.0
    while True:
        frame = os.read(tap, 65536)
        now = time.monotonic()
        if busy_until - now <= LONGEST_QUEUE_SECONDS:
            busy_until = max(busy_until, now) + len(frame) * seconds_per_byte
            in_flight.put((busy_until + delay, frame))


def deliver(tap, in_flight):
    while True:
        due, frame = in_flight.get()
        early = due - time.monotonic()
        if early > 0:
            time.sleep(early)
        # A tap that is not up yet refuses frames.
        with contextlib.suppress(OSError):
            os.write(tap, frame)


def main():
    round_trip_ms, kbit = map(int, sys.argv[1:])
    delay = round_trip_ms / 2 / 1000
    seconds_per_byte = 8 / (kbit * 1000) if kbit else 0
    near, far = open_tap("near0"), open_tap("far0")

    child = os.fork()
    if child:
        print(child)
        return
    os.setsid()
    for source, target in (near, far), (far, near):
        in_flight = queue.SimpleQueue()
        threading.Thread(target=take, args=(source, in_flight, delay, seconds_per_byte)).start()
        threading.Thread(target=deliver, args=(target, in_flight)).start()


main()
