apiVersion: v2
name: stock
description: Stock etcd, ZooKeeper or Valkey in one StatefulSet that knows nothing of Echelon, with a writing client.
version: 1.0.0
