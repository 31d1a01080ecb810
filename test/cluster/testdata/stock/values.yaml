# The release's name picks the system: etcd, zookeeper or valkey.

# A change of this rolls the pods.
version: 1
# Makes the pods crash as they start.
broken: false
# Makes the pods start and turn Ready, but never join the other members.
isolated: false
