"""Who may call a task, and which files its graphs reach, as the program is really started."""

import contextlib
import os
import resource
import shutil
import socket
import subprocess
import sys
import time

import pytest

from product import BUILD, ROOT, run

RUNNEL = BUILD / "runnel"
READS = """node { name: "path" op: "Const" attr { key: "dtype" value { type: DT_STRING } }
  attr { key: "value" value { tensor { dtype: DT_STRING string_val: "%s" } } } }
node { name: "text" op: "ReadFile" input: "path" }"""
GET = """import socket, sys
with socket.create_connection((sys.argv[1], int(sys.argv[2])), 30) as connection:
    connection.sendall(b"GET /metrics HTTP/1.1\\r\\nHost: task\\r\\n\\r\\n")
    print(connection.makefile().read())"""
# It may still read the build, wherever that is.
OTHER_USER = ["setpriv", "--reuid=54321", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


def said(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60)
    return done.stdout + done.stderr


@contextlib.contextmanager
def task(*flags, on=(), **options):
    command = [*on, RUNNEL, "serve", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            assert any("is listening on" in line for line in process.stderr)
            yield process
        finally:
            process.kill()


@pytest.fixture
def read(tmp_path):
    def read(address, path, *flags):
        (graph := tmp_path / "reads.pbtxt").write_text(READS % path)
        return said(RUNNEL, "run", graph, "--output=text", f"--target=grpc://{address}", *flags)

    return read


@pytest.fixture
def hosts():
    """Command prefixes for two hosts on one link: 10.77.0.1 with 10.77.0.11 and fd77::1, and so for 2."""
    names = [f"runnel-{os.getpid()}-{side}" for side in "ab"]
    if shutil.which("ip") is None or subprocess.call(["ip", "netns", "add", names[0]]) != 0:
        pytest.skip("network namespaces cannot be made here")
    try:
        lines = [f"netns add {names[1]}", f"-n {names[0]} link add wire type veth peer wire netns {names[1]}"]
        for number, name in enumerate(names, 1):
            addresses = [f"10.77.0.{number}/24", f"10.77.0.1{number}/24", f"fd77::{number}/64 nodad"]
            lines += [f"-n {name} address add {address} dev wire" for address in addresses]
            lines += [f"-n {name} link set {link} up" for link in ("wire", "lo")]
        for line in lines:
            run("ip", *line.split())
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.call(["ip", "netns", "delete", name])


def admits(caller, host):
    """Whether the task on `host` answers, which its port and its metrics must agree on."""
    address = f"[{host}]" if ":" in host else host
    by_grpc = said(
        *caller,
        RUNNEL,
        "run",
        ROOT / "tests/product/seven.pbtxt",
        "--output=seven",
        f"--target=grpc://{address}:2222",
    )
    by_http = said(*caller, sys.executable, "-c", GET, host, 9222)
    assert ("--allow-from" in by_grpc) == ("--allow-from" in by_http), (by_grpc, by_http)
    assert "--allow-from" in by_grpc or ("[] 7" in by_grpc and "runnel_sessions" in by_http), by_grpc
    return "--allow-from" not in by_grpc


EVERYWHERE = ["--listen=0.0.0.0:2222", "--metrics=[::]:9222"]


@pytest.mark.parametrize(
    ("members", "flags", "by_ipv4", "by_ipv6"),
    [
        ("10.77.0.1:2222", [], False, False),
        ("10.77.0.1:2222,10.77.0.2:2222", [], True, False),
        ("[fd77::1]:2222,[fd77::2]:2222", [], False, True),
        ("10.77.0.1:2222,[::ffff:10.77.0.2]:2222", ["--allow-from=cluster,fd77::2"], True, True),
        ("10.77.0.1:2222,10.77.0.2:2222", ["--allow-from=fd77::/64"], False, True),
    ],
)
def test_another_host_must_be_of_the_cluster_or_allowed(hosts, tmp_path, members, flags, by_ipv4, by_ipv6):
    with task(f"--cluster=w={members}", *EVERYWHERE, *flags, on=hosts[0], cwd=tmp_path):
        assert (admits(hosts[1], "10.77.0.1"), admits(hosts[1], "fd77::1")) == (by_ipv4, by_ipv6)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "10.77.0.1", "10.77.0.11", "fd77::1"])
def test_another_user_of_the_same_host_is_refused(hosts, tmp_path, host):
    with task("--cluster=w=10.77.0.1:2222", *EVERYWHERE, on=hosts[0], cwd=tmp_path):
        assert admits(hosts[0], host)
        assert not admits([*hosts[0], *OTHER_USER], host)


def test_a_name_is_looked_up_again(hosts, tmp_path):
    (names := tmp_path / "hosts").write_text("10.77.0.9 pod\n")
    # `ip netns exec` gives the task mounts of its own.
    with_names = [*hosts[0], "sh", "-ec", f'mount --bind {names} /etc/hosts; exec "$@"', "sh"]
    with task("--cluster=w=10.77.0.1:2222,pod:2222", *EVERYWHERE, on=with_names, cwd=tmp_path):
        assert not admits(hosts[1], "10.77.0.1")
        names.write_text("10.77.0.2 pod\n")
        assert admits(hosts[1], "10.77.0.1")
        names.write_text("10.77.0.9 pod\n")
        time.sleep(1.1)
        assert not admits(hosts[1], "10.77.0.1")


def test_both_ports_accept_again_after_the_descriptors_ran_out(tmp_path):
    port, metrics = free_port(), free_port()
    with task(f"--cluster=w=127.0.0.1:{port}", f"--metrics=127.0.0.1:{metrics}", cwd=tmp_path) as process:
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (64, 64))
        with contextlib.ExitStack() as crowd:
            for target in [port] * 100 + [metrics]:
                crowd.enter_context(socket.create_connection(("127.0.0.1", target), 30))
            assert any("Too many open files" in line for line in process.stderr)
        deadline = time.monotonic() + 30
        while "runnel_sessions" not in said(sys.executable, "-c", GET, "127.0.0.1", metrics):
            assert time.monotonic() < deadline
        run(RUNNEL, "status", f"grpc://127.0.0.1:{port}")


@pytest.mark.parametrize(
    ("folder", "flags", "is_granted"),
    [
        ("/", [], False),
        ("users", [], False),
        ("users/me", [], False),
        ("link", [], False),
        ("users/me/job", [], True),
        ("users/me", ["--allow-path=."], True),
    ],
)
def test_the_working_directory_is_granted_only_below_a_home(tmp_path, read, folder, flags, is_granted):
    (tmp_path / "users/me/job").mkdir(parents=True)
    (tmp_path / "link").symlink_to("users/me")
    (notes := tmp_path / "users/me/job/notes").write_text("private")
    address, variables = f"127.0.0.1:{free_port()}", os.environ | {"HOME": str(tmp_path / "link")}
    with task(f"--cluster=w={address}", *flags, cwd=tmp_path / folder, env=variables):
        assert ('"private"' if is_granted else "--allow-path") in read(address, notes)


def test_no_graph_reaches_what_guards_the_task(tmp_path, read):
    run(ROOT / "tools/make_certificates.sh", tmp_path / "tls", "127.0.0.1")
    for name in ["linked", "public"]:
        (tmp_path / name).mkdir()
    (tmp_path / "linked/task.key").symlink_to("../tls/127.0.0.1.key")
    for name in ["ca.crt", "ca.key", "127.0.0.1.crt"]:
        shutil.copy(tmp_path / "tls" / name, tmp_path / "public")
    for name in ["linked/other.key", "public/notes", "ucx.conf"]:
        (tmp_path / name).write_text("")
    files = {"cert": "public/127.0.0.1.crt", "key": "linked/task.key", "ca": "public/ca.crt"}
    tls = [f"--tls-{role}={tmp_path / name}" for role, name in files.items()]
    address = f"127.0.0.1:{free_port()}"
    with task(f"--cluster=w={address}", *tls, cwd=tmp_path):
        for name in [*files.values(), "linked/other.key", "tls/ca.key", "public/ca.key", "ucx.conf"]:
            assert "may not be used" in read(address, name, *tls), name
        assert 'string[] ""' in read(address, "public/notes", *tls)


def test_a_key_that_is_not_the_certificates_is_refused(tmp_path):
    run(ROOT / "tools/make_certificates.sh", tmp_path, "127.0.0.1")
    tls = [
        f"--tls-cert={tmp_path}/127.0.0.1.crt",
        f"--tls-key={tmp_path}/ca.key",
        f"--tls-ca={tmp_path}/ca.crt",
    ]
    assert "the key is the certificate's" in said(RUNNEL, "serve", "--cluster=w=127.0.0.1:0", *tls)
