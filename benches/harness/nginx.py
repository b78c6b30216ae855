"""nginx in its two roles: a backend with fixed answers, and the plain proxy to compare with."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import machine, mcp
from .bench import Bench
from .process import HOST, Server, free_port, is_listening, pinned

# A request up to this size arrives with its headers, so an answer cannot overtake it.
ONE_READ = 4096


@contextmanager
def backend(bench: Bench, workload: mcp.Workload) -> Iterator[Server]:
    directory, port = bench.directory("backend"), free_port()
    (directory / "answer").write_bytes(workload.answer)
    (directory / "tools").write_bytes(mcp.listing(workload.tools))
    # nginx serves no file to a POST, but an error page turns the request into a GET.
    answer = "error_page 418 =200 $file; return 418;"
    # That answers before the request is read, which would let a proxy skip sending the rest.
    # Passing the request on, here to itself, makes nginx read all of it first.
    read_then_answer = """
        client_body_buffer_size 8m;
        proxy_pass http://next/read;
        proxy_pass_request_body off;
        proxy_set_header Content-Length "";
        proxy_set_header Connection "";
    """
    # The SSI filter drops Content-Length, so the stream is chunked like a real server's.
    stream = """
        default_type text/event-stream;
        add_header X-Accel-Buffering no;
        ssi on;
        ssi_types *;
    """
    http = f"""
        {_upstream(port)}
        map $http_mcp_method $file {{ tools/list /tools; default /answer; }}
        server {{
            listen {HOST}:{port};
            root "{directory}";
            default_type application/json;
            open_file_cache max=4;
            sendfile {"on" if len(workload.answer) > ONE_READ else "off"};
            etag off;
            max_ranges 0;
            location = /mcp {{
                {read_then_answer if len(workload.request.body) > ONE_READ else answer}
            }}
            location = /read {{ {answer} }}
            location = /answer {{ {stream if workload.is_stream else ""} }}
        }}
    """
    with _serve(bench.load_core, directory, port, http) as server:
        yield server


@contextmanager
def backend_of_revision(bench: Bench, revision: str) -> Iterator[Server]:
    """Slower than `backend`, but it greets, and answers with the id that it was sent."""
    port, cases = free_port(), []
    for method, answer in mcp.answers(revision, [mcp.tool(mcp.TOOL)]).items():
        echoing = answer.replace(json.dumps(mcp.ID), "${id}")
        cases.append(f"""'~"method":"{method}"' {json.dumps(echoing)};""")
    http = f"""
        map $request_body $id {{ '~"id":([^,}}]+)' $1; }}
        map $request_body $answer {{ {" ".join(cases)} }}
        server {{
            listen {HOST}:{port};
            default_type application/json;
            # `return` comes before the body is read. A mirror reads it, and the GIF refuses a POST.
            location = /mcp {{
                mirror /nothing;
                empty_gif;
                error_page 405 = @answer;
            }}
            location = /nothing {{ return 204; }}
            location @answer {{
                if ($request_method != POST) {{ return 405; }}
                if ($id = "") {{ return 202; }}
                if ($answer = "") {{ return 404; }}
                return 200 $answer;
            }}
        }}
    """
    with _serve(bench.load_core, bench.directory("backend"), port, http) as server:
        yield server


@contextmanager
def proxy(
    bench: Bench, backend: Server, certificate: Path | None = None, streams: int = 0
) -> Iterator[Server]:
    """The file `certificate` also has the key. `streams` is how many it must have room for."""
    port = free_port()
    tls = f"""
        ssl_certificate "{certificate}";
        ssl_certificate_key "{certificate}";
        ssl_protocols TLSv1.3;
    """
    http = f"""
        {_upstream(backend.port)}
        server {{
            listen {HOST}:{port} {"ssl" if certificate else ""};
            {tls if certificate else ""}
            location = /mcp {{
                proxy_pass http://next;
                proxy_read_timeout 1h;
                proxy_set_header Connection "";
                # Large bodies pass in large pieces, and never through a file.
                proxy_request_buffering off;
                client_body_buffer_size 256k;
                proxy_max_temp_file_size 0;
                proxy_buffers 8 128k;
            }}
        }}
    """
    with _serve(bench.proxy_core, bench.directory("proxy"), port, http, streams) as server:
        yield Server(server.process, port, certificate)


def _upstream(port: int) -> str:
    return f"upstream next {{ server {HOST}:{port}; keepalive 128; keepalive_requests 1000000; }}"


@contextmanager
def _serve(core: int, directory: Path, port: int, http: str, streams: int = 0) -> Iterator[Server]:
    # The built-in temporary paths are writable only by root.
    modules = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    config = directory / "nginx.conf"
    config.write_text(f"""
        daemon off;
        # The one worker is then the whole process, for measuring and for stopping.
        master_process off;
        pid nginx.pid;
        error_log stderr;
        events {{ worker_connections {1000 + 3 * streams}; }}
        http {{
            {" ".join(f"{module}_temp_path temp;" for module in modules)}
            access_log off;
            keepalive_requests 1000000;
            client_header_buffer_size 2k;
            client_max_body_size 0;
            proxy_http_version 1.1;
            {http}
        }}
    """)
    command: list[str | Path] = [machine.program("nginx"), "-p", directory, "-c", config]
    with pinned(core, command, directory / "nginx.log") as process:
        process.wait_until(lambda: is_listening(port))
        yield Server(process, port)
