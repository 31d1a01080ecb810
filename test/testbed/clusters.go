package testbed

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"echelon.dev/echelon/internal/settings"
)

// Cluster is a namespace that plays one of the clusters of a group.
type Cluster struct {
	*Namespace
	Called string
	// To holds the way from this cluster's operator to each other cluster, by that one's name.
	To map[string]*Wire
	// Peers is the path of the operator's kubeconfig for them.
	Peers string
	// Operator is nil until Start.
	Operator *Operator

	all Clusters
}

// Clusters are all of them, in the order in which they roll.
type Clusters []*Cluster

// Connect calls the namespaces east, west and north, and wires each to the others.
func Connect(namespaces ...*Namespace) Clusters {
	var all Clusters
	for i, n := range namespaces {
		all = append(all, &Cluster{Namespace: n, Called: []string{"east", "west", "north"}[i], To: map[string]*Wire{}})
	}
	for _, c := range all {
		c.all, c.Peers = all, filepath.Join(c.Dir, "peers-"+c.Name)
		for _, other := range all {
			if other != c {
				c.To[other.Called] = other.newWire()
			}
		}
		c.WritePeers()
	}
	return all
}

// WritePeers replaces the operator's kubeconfig with one that has the wires' present tokens, as the kubelet replaces
// the file of a Secret.
func (c *Cluster) WritePeers() {
	config := clientcmdapi.NewConfig()
	for name, wire := range c.To {
		config.Clusters[name] = &clientcmdapi.Cluster{Server: wire.URL, InsecureSkipTLSVerify: true}
		config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: wire.Token()}
		config.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
		if wire.to.Name != c.Name {
			config.Contexts[name].Namespace = wire.to.Name
		}
	}
	require.NoError(c.T, clientcmd.WriteToFile(*config, c.Peers+".next"))
	require.NoError(c.T, os.Rename(c.Peers+".next", c.Peers))
}

// Flags are those that make an operator part of this cluster.
func (c *Cluster) Flags() []string {
	return []string{"-cluster.name=" + c.Called, "-cluster.peers=" + c.Peers}
}

// Start runs an operator in each cluster, and sends that cluster's admission requests to it.
func (cs Clusters) Start() {
	for _, c := range cs {
		c.Operator = c.StartGuarding(c.Flags()...)
	}
}

// List is the Option that makes a zone's group span the clusters.
func (cs Clusters) List(s *appsv1.StatefulSet) {
	var names []string
	for _, c := range cs {
		names = append(names, c.Called)
	}
	s.Annotations[settings.KeyClusters] = strings.Join(names, ",")
}

// Group creates the zone a in each cluster, and waits for their pods.
func (cs Clusters) Group(name string, replicas int32, options ...Option) (zones Zones) {
	for _, c := range cs {
		zones = append(zones, c.Zone(name, "a", replicas, append(slices.Clip(options), cs.List)...))
	}
	return zones.Settled()
}

// Isolate cuts every wire to and from the cluster, and returns the function that mends them.
func (c *Cluster) Isolate() (mend func()) {
	wires := slices.Collect(maps.Values(c.To))
	for _, other := range c.all {
		if other != c {
			wires = append(wires, other.To[c.Called])
		}
	}
	for _, wire := range wires {
		wire.Cut()
	}
	return func() {
		for _, wire := range wires {
			wire.Mend()
		}
	}
}

// Overlaps finds the moments at which zones of several clusters had a pod down. The events of two API servers have no
// common order, so it reads them in turn. A pod that is down in two rounds in a row was down all the while between.
type Overlaps struct {
	mu    sync.Mutex
	found []string
	order []int
}

// WatchOverlaps follows the zones until the test ends.
func (zs Zones) WatchOverlaps() *Overlaps {
	o, t := &Overlaps{}, zs[0].n.T
	go func() {
		for last := map[types.UID]bool{}; t.Context().Err() == nil; time.Sleep(100 * time.Millisecond) {
			round := map[types.UID]bool{}
			var lasting []string
			for i, z := range zs {
				down := z.podsDown()
				for _, pod := range down {
					round[pod.UID] = true
				}
				if at := slices.IndexFunc(down, func(pod corev1.Pod) bool { return last[pod.UID] }); at >= 0 {
					lasting = append(lasting, fmt.Sprintf("%s of zone %d", down[at].Name, i))
				}
				o.note(i, len(down) > 0, lasting)
			}
			last = round
		}
	}()
	return o
}

func (z *Zone) podsDown() []corev1.Pod {
	options := metav1.ListOptions{LabelSelector: "name=" + z.Name}
	pods, err := z.n.Kube.CoreV1().Pods(z.n.Name).List(z.n.T.Context(), options)
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return Serving(&pod) })
}

func (o *Overlaps) note(zone int, down bool, lasting []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if down && (len(o.order) == 0 || o.order[len(o.order)-1] != zone) {
		o.order = append(o.order, zone)
	}
	if len(lasting) > 1 {
		o.found = append(o.found, strings.Join(lasting, " with "))
	}
}

// Found lists the pods that were down together.
func (o *Overlaps) Found() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Compact(slices.Clone(o.found))
}

// Order lists the places of the zones among those that are watched, as they were seen to go down.
func (o *Overlaps) Order() []int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.order)
}
