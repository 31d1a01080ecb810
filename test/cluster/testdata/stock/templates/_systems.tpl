{{/* The port on which each system serves its clients. */}}
{{- define "port" }}{{ get (dict "etcd" 2379 "zookeeper" 2181 "valkey" 6379) .Release.Name }}{{ end }}

{{- define "etcd" -}}
image: localhost/application:1
command:
  - /etcd
  - --name=$(POD)
  - --listen-client-urls=http://0.0.0.0:2379
  - --listen-peer-urls=http://0.0.0.0:2380
  - --advertise-client-urls=http://$(POD).etcd:2379
  - --initial-advertise-peer-urls=http://$(POD).etcd:2380
  - --initial-cluster=etcd-0=http://etcd-0.etcd:2380,etcd-1=http://etcd-1.etcd:2380,etcd-2=http://etcd-2.etcd:2380
  - --pre-vote
  # All nodes share a few cores, and a slow moment must not move the leader.
  - --election-timeout=3000
  {{- if .Values.isolated }}
  - --data-dir=/data/another-cluster
  - --initial-cluster-token=another-cluster
  {{- else }}
  - --data-dir=/data/etcd
  {{- end }}
  {{- if .Values.broken }}
  - --no-such-flag
  {{- end }}
{{- end }}

{{/* zookeeper-1 has the highest ID, so it wins an election among members that have the same data. */}}
{{- define "zookeeper" -}}
image: localhost/stock:1
command:
  - sh
  - -ec
  - |
    cat >/tmp/zoo.cfg <<END
    dataDir=/data
    clientPort=2181
    tickTime={{ ternary "never" "2000" .Values.broken }}
    initLimit=10
    syncLimit=5
    quorumListenOnAllIPs=true
    4lw.commands.whitelist=srvr
    {{- $ports := ternary "2889:3889" "2888:3888" .Values.isolated }}
    server.1=zookeeper-0.zookeeper:{{ $ports }}
    server.3=zookeeper-1.zookeeper:{{ $ports }}
    server.2=zookeeper-2.zookeeper:{{ $ports }}
    END
    sed -n "s/^server.\(.\)=$POD.*/\1/p" /tmp/zoo.cfg >/data/myid
    exec java -Xmx128m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Dsun.net.inetaddr.ttl=1 \
      -Dsun.net.inetaddr.negative.ttl=1 \
      -cp /usr/share/java/zookeeper.jar:/usr/share/java/servlet-api.jar:/usr/share/java/slf4j-simple.jar \
      org.apache.zookeeper.server.quorum.QuorumPeerMain /tmp/zoo.cfg
{{- end }}

{{- define "valkey" -}}
image: localhost/stock:1
command:
  - valkey-server
  - --dir /data
  - --protected-mode no
  - --cluster-enabled yes
  - --appendonly yes
  {{- if .Values.isolated }}
  - --primaryuser nobody
  - --primaryauth wrong
  {{- end }}
  {{- if .Values.broken }}
  - --no-such-setting yes
  {{- end }}
{{- end }}
