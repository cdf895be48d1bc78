"""A NameNode, a DataNode, a ResourceManager and two NodeManagers, in one JVM that Py4J drives."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway

from testcluster.jars import SPARK_JARS, fetch_server_jars

NODE_COUNT = 2
NODE_MEMORY_MB = 8192

_HDFS_SETTINGS = {
    "dfs.replication": "1",
    "dfs.namenode.acls.enabled": "true",
}
_YARN_SETTINGS = {
    "yarn.minicluster.control-resource-monitoring": "false",
    "yarn.minicluster.yarn.nodemanager.resource.memory-mb": str(NODE_MEMORY_MB),
    "yarn.scheduler.maximum-allocation-mb": str(NODE_MEMORY_MB),
    # A small allocation increment avoids rounding container sizes up, so the memory check is strict.
    "yarn.scheduler.minimum-allocation-mb": "128",
    "yarn.nodemanager.pmem-check-enabled": "true",
    "yarn.nodemanager.container-monitor.interval-ms": "1000",
    # Every JVM reserves more address space than the default ratio allows; managed clusters turn this off too.
    "yarn.nodemanager.vmem-check-enabled": "false",
    "yarn.nodemanager.disk-health-checker.enable": "false",
    "yarn.nodemanager.env-whitelist": "JAVA_HOME,PATH,LANG,SPARK_LOCAL_IP,XDG_CACHE_HOME",
    "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": "250",
    # The minicluster jar has no capacity-scheduler.xml.
    "yarn.scheduler.capacity.root.queues": "default",
    "yarn.scheduler.capacity.root.default.capacity": "100",
    "yarn.scheduler.capacity.maximum-am-resource-percent": "1",
}
_LOG_CONFIGURATION = """rootLogger.level = warn
rootLogger.appenderRef.file.ref = file
appender.file.type = File
appender.file.name = file
appender.file.fileName = {path}
appender.file.layout.type = PatternLayout
appender.file.layout.pattern = %d %p %c{{1}}: %m%n%ex
"""


@contextmanager
def start_hadoop(directory: Path, node_environment: dict[str, str]) -> Iterator[dict[str, str]]:
    """Start the servers with their data in `directory`, and yield the client settings."""
    gateway, process = _launch_jvm(directory, node_environment)
    try:
        hadoop = gateway.jvm.org.apache.hadoop
        conf = hadoop.yarn.conf.YarnConfiguration(hadoop.hdfs.HdfsConfiguration())
        for key, value in (_HDFS_SETTINGS | _YARN_SETTINGS).items():
            conf.set(key, value)
        hdfs = hadoop.hdfs.MiniDFSCluster.Builder(conf, gateway.jvm.java.io.File(str(directory / "hdfs"))).build()
        yarn = hadoop.yarn.server.MiniYARNCluster("yarn", NODE_COUNT, 1, 1)
        yarn.init(conf)
        yarn.start()
        if not yarn.waitForNodeManagersToConnect(60_000):
            raise RuntimeError(f"The NodeManagers did not register: see {directory / 'hadoop.log'}.")
        yield _get_client_settings(hdfs, yarn)
    finally:
        gateway.close()
        for descendant in (*process.children(recursive=True), process):
            with suppress(psutil.NoSuchProcess):
                descendant.kill()
        process.wait()


def _launch_jvm(directory: Path, environment: dict[str, str]) -> tuple[JavaGateway, psutil.Process]:
    log_configuration = directory / "log4j2.properties"
    log_configuration.write_text(_LOG_CONFIGURATION.format(path=directory / "hadoop.log"))
    spark_jar_patterns = ("log4j-*", "slf4j-api-*", "jakarta.*", "javax.*", "jaxb-*")
    classpath = [
        f"{fetch_server_jars()}/*",
        *(str(jar) for pattern in spark_jar_patterns for jar in SPARK_JARS.glob(pattern)),
    ]
    options = [
        "-Xmx1g",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "--add-opens=java.base/java.lang=ALL-UNNAMED",
        f"-Dlog4j2.configurationFile={log_configuration}",
        f"-Djava.io.tmpdir={directory}",
        f"-Dtest.build.data={directory}",
    ]
    # Containers inherit from this JVM, and `launch_gateway` takes no environment.
    with open(directory / "hadoop.out", "w") as output, mock.patch.dict(os.environ, environment, clear=True):
        port, token, process = launch_gateway(
            jarpath=str(next(SPARK_JARS.glob("py4j*.jar"))),
            classpath=os.pathsep.join(classpath),
            javaopts=options,
            java_path=shutil.which("java", path=f"{environment['JAVA_HOME']}/bin"),
            die_on_exit=True,
            enable_auth=True,
            redirect_stderr=output,
            cwd=directory,
            return_proc=True,
        )
    return JavaGateway(gateway_parameters=GatewayParameters(port=port, auth_token=token)), psutil.Process(process.pid)


def _get_client_settings(hdfs: Any, yarn: Any) -> dict[str, str]:
    addresses = ("yarn.resourcemanager.address", "yarn.resourcemanager.scheduler.address")
    return {
        "fs.defaultFS": hdfs.getURI().toString(),
        **{key: yarn.getConfig().get(key) for key in addresses},
        "yarn.resourcemanager.webapp.address": f"localhost:{yarn.getResourceManager().getWebapp().port()}",
        "yarn.scheduler.maximum-allocation-mb": str(NODE_MEMORY_MB),
        **_HDFS_SETTINGS,
    }
