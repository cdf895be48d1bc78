"""Starts all servers of the test cluster and writes their client configuration."""

import os
import shlex
import shutil
import tempfile
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import javaproperties

from testcluster.hadoop import start_hadoop
from testcluster.jars import SPARK_JARS, fetch_s3_jars
from testcluster.s3 import start_s3

S3_BUCKET = "test"


@dataclass(frozen=True)
class Cluster:
    directory: Path
    # The client settings for HDFS, YARN and S3.
    hadoop_settings: dict[str, str]

    @property
    def conf_directory(self) -> Path:
        return self.directory / "conf"

    def build_environment(self) -> dict[str, str]:
        """Return this process's environment, changed so that Spark submits to this cluster."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYSPARK_")}
        return inherited | {
            "HADOOP_CONF_DIR": str(self.conf_directory),
            "PATH": f"{self.directory}/bin{os.pathsep}{os.environ['PATH']}",
            "SPARK_CONF_DIR": str(self.conf_directory),
            "SPARK_LOCAL_IP": "127.0.0.1",
        }


@contextmanager
def start_cluster(hdfs_block_size: str = "2m") -> Iterator[Cluster]:
    """Start HDFS, YARN and S3 in a temporary directory. The nodes' Python has no package installed.

    The default `hdfs_block_size` is small, so that the files of tests span several blocks.
    """
    s3_classpath = f"{fetch_s3_jars()}/*"
    with tempfile.TemporaryDirectory(prefix="mlspark-cluster-", ignore_cleanup_errors=True) as directory_name:
        directory = Path(directory_name)
        with (
            start_hadoop(directory, _create_node_environment(directory)) as hadoop_settings,
            start_s3(directory, S3_BUCKET) as s3_settings,
        ):
            hadoop_settings["dfs.blocksize"] = hdfs_block_size
            cluster = Cluster(directory, hadoop_settings | s3_settings)
            cluster.conf_directory.mkdir()
            _write_hadoop_xml(cluster.conf_directory / "core-site.xml", cluster.hadoop_settings)
            # Hadoop loads each of these after its own defaults, which would override core-site.xml.
            for site_file in ("hdfs-site.xml", "yarn-site.xml"):
                _write_hadoop_xml(cluster.conf_directory / site_file, hadoop_settings)
            spark_settings = {
                "spark.master": "yarn",
                # Installed on every node, as on a managed cluster, and so not uploaded for each application.
                "spark.yarn.jars": f"local:{SPARK_JARS}/*",
                "spark.driver.extraClassPath": s3_classpath,
                "spark.executor.extraClassPath": s3_classpath,
                "spark.ui.enabled": "false",
            }
            (cluster.conf_directory / "spark-defaults.conf").write_text(javaproperties.dumps(spark_settings))
            _write_hdfs_command(directory / "bin/hdfs")
            yield cluster


def _create_node_environment(directory: Path) -> dict[str, str]:
    venv.create(directory / "python", symlinks=True)
    java_home = os.environ.get("JAVA_HOME") or str(Path(shutil.which("java") or "java").resolve().parents[1])
    return {
        "JAVA_HOME": java_home,
        "PATH": f"{directory}/python/bin{os.pathsep}{os.defpath}",
        "LANG": "C.UTF-8",
        "SPARK_LOCAL_IP": "127.0.0.1",
        # Share the current user's kernel cache with the nodes.
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"),
    }


def _write_hdfs_command(path: Path) -> None:
    """Provide `hdfs dfs ...`, from the Hadoop client that PySpark bundles."""
    classpath = shlex.quote(f"{SPARK_JARS}/*:{fetch_s3_jars()}/*")
    options = "-XX:TieredStopAtLevel=1 -Dlog4j2.level=off"
    path.parent.mkdir()
    command = f'java {options} -cp "$HADOOP_CONF_DIR":{classpath} org.apache.hadoop.fs.FsShell'
    path.write_text(f'#!/bin/sh\nshift\nexec {command} "$@"\n')
    path.chmod(0o755)


def _write_hadoop_xml(path: Path, settings: dict[str, str]) -> None:
    root = ElementTree.Element("configuration")
    for key, value in settings.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = key
        ElementTree.SubElement(entry, "value").text = value
    ElementTree.ElementTree(root).write(path)
