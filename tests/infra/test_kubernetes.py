"""The Kubernetes manifests, as kubectl assembles them."""

import subprocess
from contextlib import closing

import httpx
import kubernetes_validate
import obstore
import pytest
import yaml
from obstore.store import S3Store

from tests.flows.harness import Api
from tests.infra.rehearsal import INFRA, Rehearsal, program
from tests.project import blobs, csv

SECRET = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9000",
    "AWS_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": "tidemill",
    "AWS_SECRET_ACCESS_KEY": "for-minio",
}


@pytest.fixture(scope="module")
def objects():
    """By their kinds. Those of the HTTP service have "serve " before that."""
    command = [program("kubectl", "kubernetes-client"), "kustomize", INFRA / "kubernetes"]
    return {
        "serve " * each["metadata"]["name"].endswith("serve") + each["kind"]: each
        for each in yaml.safe_load_all(subprocess.check_output(command))
    }


def pods_of(objects):
    cluster = objects["DaskCluster"]["spec"]
    return [
        each["spec"]
        for each in (cluster["scheduler"], cluster["worker"], objects["Deployment"]["spec"]["template"])
    ]


@pytest.mark.slow
def test_every_object_and_what_the_operator_makes_fit_the_schemas_of_kubernetes(objects):
    specs = [("Pod", pod) for pod in pods_of(objects)]
    specs.append(("Service", objects["DaskCluster"]["spec"]["scheduler"]["service"]))
    made = [
        {"apiVersion": "v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec} for kind, spec in specs
    ]
    for each in (*made, *(each for kind, each in objects.items() if kind != "DaskCluster")):
        assert kubernetes_validate.validate(each, "1.33", strict=True)


def test_nothing_is_open_to_the_world_or_holds_a_password(objects):
    assert objects.keys() == {
        "ConfigMap",
        "DaskCluster",
        "Deployment",
        "NetworkPolicy",
        "PersistentVolumeClaim",
        "serve Deployment",
        "serve Service",
    }
    served = objects["serve Service"]["spec"]
    assert served["type"] == "ClusterIP"
    assert served["selector"] == objects["serve Deployment"]["spec"]["template"]["metadata"]["labels"]
    service = objects["DaskCluster"]["spec"]["scheduler"]["service"]
    assert service["type"] == "ClusterIP"
    policy = objects["NetworkPolicy"]["spec"]
    assert policy["podSelector"]["matchLabels"].items() <= service["selector"].items()
    (rule,) = policy["ingress"]
    assert {"podSelector": objects["Deployment"]["spec"]["selector"]} in rule["from"]
    assert all(selector["matchLabels"] for source in rule["from"] for selector in source.values())
    assert not any(
        word in yaml.dump(objects) for word in ("hostPort", "hostNetwork", "AUTH_STRING", "ACCESS_KEY")
    )


@pytest.mark.slow
def test_the_pods_commands_train_a_version_from_a_bucket(objects, tmp_path):
    minio = program("minio", "minio-server")
    scheduler, worker, tidemill = (pod["containers"][0] for pod in pods_of(objects))
    with Rehearsal(tmp_path, ["tidemill-scheduler"]) as stage:

        def start(name, container, **variables):
            variables |= {each["name"]: each["value"] for each in container.get("env", ())}
            words = [word.replace("$(DASK_WORKER_NAME)", name) for word in container["args"]]
            return stage.start(name, words, variables | (SECRET if "envFrom" in container else {}))

        def answers(url):
            try:
                return httpx.get(stage.moved(url), trust_env=False).is_success
            except httpx.TransportError:
                return False

        project = stage.mount_project(objects["ConfigMap"]["data"]["model.toml"])
        (tmp_path / "data" / "tidemill").mkdir(parents=True)
        user, password = SECRET["AWS_ACCESS_KEY_ID"], SECRET["AWS_SECRET_ACCESS_KEY"]
        stage.start(
            "minio",
            [minio, "server", "/data", "--address", "127.0.0.1:9000"],
            {
                "MINIO_ROOT_USER": user,
                "MINIO_ROOT_PASSWORD": password,
                "MINIO_BROWSER": "off",
                "MINIO_UPDATE": "off",
            },
        )
        start("scheduler", scheduler)
        for replica in range(objects["DaskCluster"]["spec"]["worker"]["replicas"]):
            start(f"worker{replica}", worker, DASK_SCHEDULER_ADDRESS="tcp://tidemill-scheduler:8786")
        stage.wait(lambda: answers(f"http://127.0.0.1:8787{scheduler['readinessProbe']['httpGet']['path']}"))
        stage.wait(lambda: answers("http://127.0.0.1:9000/minio/health/cluster"))
        bucket = S3Store(
            "tidemill",
            config={name.lower(): stage.moved(value) for name, value in SECRET.items()},
            client_options={"allow_http": True},
        )
        obstore.put(bucket, "incoming/a.csv", csv(blobs(600, 0)).encode())
        (serve,) = objects["serve Deployment"]["spec"]["template"]["spec"]["containers"]
        start("serve", serve, TIDEMILL_TOKEN="for-clients")
        up = start("tidemill", tidemill)
        stage.wait(lambda: "Ready." in stage.log("tidemill"))

        password = (project / "home" / "password").read_text().strip()
        with closing(Api(stage.moved("http://127.0.0.1:4200/api"), password)) as api:
            api.run("train/model", epochs=3)
            # A tick of the schedule may have come first.
            assert "Promoted" in [run["state_name"] for run in api.runs("train/model")]
        assert obstore.list(bucket, "model/snapshots").collect()
        assert stage.predicted("for-clients") in "abc"
        assert answers(f"http://127.0.0.1:8000{serve['readinessProbe']['httpGet']['path']}")
        up.terminate()
        assert up.wait() == 0
