"""The manifests against a real API server, controller manager and Prometheus, all on loopback."""

import json
import re
import secrets
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest
import yaml
from benchmarks.processes import Process, answers, free_port, wait_for

from support import QUICK, ROOT, fresh_photo, need, post, run

K8S = ROOT / "k8s"
GROUP = "external.metrics.k8s.io"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    need("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "kustomize", "openssl")
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex()
    key, certificate, config = folder / "key.pem", folder / "cert.pem", folder / "kubeconfig"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate, *subject)
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    store, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    flags = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": port,
        "endpoint-reconciler-type": "none",
        "service-cluster-ip-range": "10.96.0.0/24",
        "authorization-mode": "RBAC",
        "tls-cert-file": certificate,
        "tls-private-key-file": key,
        "token-auth-file": folder / "tokens.csv",
        "service-account-issuer": "test",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
    }

    def kubectl(*arguments, **options):
        return run("kubectl", "--kubeconfig", config, "--namespace=segserve", *arguments, **options)

    urls = [f"--listen-client-urls={store}", f"--advertise-client-urls={store}", f"--listen-peer-urls={peers}"]
    with (
        Process(["etcd", "--data-dir", folder / "etcd", *urls]),
        Process(["kube-apiserver", *(f"--{k}={v}" for k, v in flags.items())]) as api,
    ):
        api.wait_for(lambda: answers(f"https://127.0.0.1:{port}/readyz"))
        kubectl(
            "config", "set-cluster", "t", f"--server=https://127.0.0.1:{port}", f"--certificate-authority={certificate}"
        )
        kubectl("config", "set-credentials", "t", f"--token={token}")
        kubectl("config", "set-context", "t", "--cluster=t", "--user=t")
        kubectl("config", "use-context", "t")
        kubectl("apply", "-f", K8S / "namespace.yaml")
        yield SimpleNamespace(kubectl=kubectl, config=config, key=key, certificate=certificate)
        api.kill()


def build(folder):
    return subprocess.check_output(["kustomize", "build", K8S / folder], text=True)


@pytest.mark.parametrize("folder", ["overlays/cpu", "overlays/gpu", "metrics", "annotate"])
def test_a_real_api_server_accepts(cluster, folder):
    command = ["apply", "--dry-run=server", "--warnings-as-errors", "-f", "-"]
    assert "created" in cluster.kubectl(*command, input=build(folder))
    assert "PodSecurity" in cluster.kubectl(
        *command, input=build(folder).replace("runAsNonRoot: true", "runAsNonRoot: false"), status=1
    )


def metrics_api(cluster, prometheus_url):
    """Stands in for prometheus-adapter: serves the result of our adapter rule's query under that rule's name."""
    (rule,) = yaml.safe_load((K8S / "metrics/adapter-config.yaml").read_text())["externalRules"]
    name, version = rule["name"]["as"], f"{GROUP}/v1beta1"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            resource = {"name": name, "namespaced": True, "kind": "ExternalMetricValueList", "verbs": ["get"]}
            body = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": version, "resources": [resource]}
            if self.path.startswith(f"/apis/{version}/namespaces/segserve/{name}"):
                rows = httpx.get(f"{prometheus_url}/api/v1/query", params={"query": rule["metricsQuery"]}).json()[
                    "data"
                ]["result"]
                now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
                items = [
                    {"metricName": name, "timestamp": now, "value": f"{1000 * float(r['value'][1]):.0f}m"} for r in rows
                ]
                body = {"kind": "ExternalMetricValueList", "apiVersion": version, "items": items}
            self.send_response(200 if self.path.startswith(f"/apis/{version}") else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    server, context = ThreadingHTTPServer(("127.0.0.1", 0), Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cluster.certificate, cluster.key)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def test_the_hpa_follows_the_gateways_load(cluster, through_triton, tmp_path):
    need("prometheus")
    kubectl, address = cluster.kubectl, f"127.0.0.1:{free_port()}"
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(K8S / "metrics/rules.yaml")],
        "scrape_configs": [
            {"job_name": "segserve", "static_configs": [{"targets": [f"127.0.0.1:{through_triton.port}"]}]}
        ],
    }
    (tmp_path / "config.yaml").write_text(yaml.dump(config))
    with ExitStack() as stack:
        options = [
            f"--config.file={tmp_path}/config.yaml",
            f"--storage.tsdb.path={tmp_path}",
            f"--web.listen-address={address}",
        ]
        stack.enter_context(Process(["prometheus", *options])).wait_for(lambda: answers(f"http://{address}/-/ready"))
        server = metrics_api(cluster, f"http://{address}")
        stack.callback(server.shutdown)
        kubectl("create", "service", "externalname", "stand-in", "--external-name=localhost")
        (service,) = (item for item in yaml.safe_load_all(build("metrics")) if item["kind"] == "APIService")
        service["spec"]["service"] |= {"name": "stand-in", "port": server.server_port}
        kubectl("apply", "-f", "-", input=yaml.dump(service))
        kubectl("wait", "--for=condition=Available", f"apiservice/v1beta1.{GROUP}", "--timeout=60s")
        kubectl("apply", "-f", "-", input=build("overlays/cpu"))
        timing = [
            "--horizontal-pod-autoscaler-sync-period=1s",
            "--horizontal-pod-autoscaler-downscale-stabilization=2s",
        ]
        manager = [
            "kube-controller-manager",
            f"--kubeconfig={cluster.config}",
            "--secure-port=0",
            "--leader-elect=false",
        ]
        stack.enter_context(
            Process([*manager, "--controllers=horizontalpodautoscaling,deployment,replicaset,serviceaccount", *timing])
        )

        def replicas():
            return int(kubectl("get", "deployment/segserve-triton", "-o", "jsonpath={.spec.replicas}"))

        def load():
            while not done.is_set():
                post(http, "segment", fresh_photo(), **QUICK).raise_for_status()

        wait_for(lambda: replicas() == 2, every_s=1)
        done, http = threading.Event(), httpx.Client(base_url=through_triton.url, timeout=60)
        with ThreadPoolExecutor(14) as pool:
            callers = [pool.submit(load) for _ in range(14)]
            try:
                wait_for(lambda: replicas() >= 5, every_s=1)
            finally:
                done.set()
        assert not any(caller.exception() for caller in callers)
        wait_for(lambda: replicas() == 2, every_s=1)


def test_alerts_fire_when_they_should():
    need("promtool")
    assert "SUCCESS" in run("promtool", "check", "config", K8S / "metrics/prometheus-config.yaml")
    assert "SUCCESS" in run("promtool", "test", "rules", ROOT / "tests/alerts.yaml")


def test_dashboard_and_rules_use_metrics_that_exist(embedded):
    text = (K8S / "metrics/dashboard.json").read_text() + (K8S / "metrics/rules.yaml").read_text()
    used = {re.sub(r"_(bucket|sum|count)$", "", name) for name in re.findall(r"segserve_\w+", text)}
    assert len(used) == 8
    assert used <= set(re.findall(r"# TYPE (\w+)", httpx.get(f"{embedded.url}/metrics").text))
