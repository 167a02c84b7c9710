"""A loopback proxy in front of a store's server, which counts round trips and can fail."""

import socket
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit


class Proxy:
    def __init__(self, url):
        target = urlsplit(url)
        self._target = target.hostname, target.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{target.port}/", f":{self._listener.getsockname()[1]}/")
        self.trips = 0
        self.is_down = False
        self.lose_answer_to = None
        """The next request that holds these bytes reaches the server, and then its connection is cut."""
        self.latency = 0
        """Seconds that are added to each round trip."""
        self._flowing = threading.Event()
        self._flowing.set()
        self._links = []
        self._threads = [threading.Thread(target=self._accept, daemon=True)]
        self._threads[0].start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.go_down()
        self._flowing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        self._listener.close()

    def go_down(self):
        self.is_down = True
        for link in self._links:
            link.cut()

    def stall(self):
        """Hold all bytes back, and cut nothing."""
        self._flowing.clear()

    def come_back(self):
        self.is_down = False
        self._flowing.set()

    def silence_open_connections(self):
        for link in self._links:
            link.is_silent = True

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                self._threads.append(threading.Thread(target=self._serve, args=(near,), daemon=True))
                self._threads[-1].start()

    def _serve(self, near):
        with suppress(OSError), near, socket.create_connection(self._target) as far:
            self._links.append(link := _Link(near, far))
            answers = threading.Thread(target=self._carry, args=(link, False), daemon=True)
            answers.start()
            self._carry(link, True)
            answers.join()

    def _carry(self, link, is_request):
        source, sink = link.ends if is_request else link.ends[::-1]
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while not self.is_down and (data := source.recv(2**18)) and (is_request or not link.is_doomed):
                if is_request and self.lose_answer_to and self.lose_answer_to in data:
                    link.is_doomed, self.lose_answer_to = True, None
                self.trips += is_request and not link.is_asking
                link.is_asking = is_request
                if self.latency:
                    time.sleep(self.latency / 2)
                self._flowing.wait()
                if not link.is_silent:
                    sink.sendall(data)
        link.cut()


class _Link:
    def __init__(self, *ends):
        self.ends = ends
        self.is_asking = self.is_silent = self.is_doomed = False

    def cut(self):
        for end in self.ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
