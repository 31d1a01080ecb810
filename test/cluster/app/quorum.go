package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"echelon.dev/echelon/test/cluster/app/verdict"
)

const (
	// writePatience outlasts an election, and a request to a member that is gone.
	writePatience = 15 * time.Second
	watchInterval = 100 * time.Millisecond
	dialTimeout   = 500 * time.Millisecond
)

// quorumSystem is a system whose members each keep every key.
type quorumSystem interface {
	system
	// role asks a member in the system's own protocol. It returns an error unless the member is serving.
	role(ctx context.Context, address string) (leader bool, err error)
}

// writeToAny tries the members in turn, as the systems' own clients do. An acknowledged key has to reach them all.
func writeToAny(members []string, key string, write func(member string) error) (copies []copyOf, err error) {
	deadline := time.Now().Add(writePatience)
	for i := rand.IntN(len(members)); time.Now().Before(deadline); i++ { //nolint:gosec // it only spreads the load
		if err = write(members[i%len(members)]); err == nil {
			for _, member := range members {
				copies = append(copies, copyOf{member, key})
			}
			return copies, nil
		}
		time.Sleep(100 * time.Millisecond)
	}
	return nil, err
}

// dial returns a connection on which everything has to be done within the timeout.
func dial(ctx context.Context, address string, timeout time.Duration) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func podOf(address string) string {
	pod, _, _ := strings.Cut(address, ".")
	return pod
}

// memberWatcher counts the members that are up, without asking Kubernetes or using a recipe's checks.
// A member is down from when its port closes until it serves again. So an election alone takes no member down.
type memberWatcher struct {
	system    quorumSystem
	addresses []string

	mu           sync.Mutex
	majorityLost []string
}

func runQuorumClient(ctx context.Context, name string, addresses []string) error {
	w := &memberWatcher{addresses: addresses}
	switch name {
	case "etcd":
		var urls etcd
		for _, address := range addresses {
			urls = append(urls, "http://"+address)
		}
		w.system = urls
	case "zookeeper":
		w.system = zookeeper(addresses)
	case "valkey":
		w.system = valkey(addresses)
	default:
		return fmt.Errorf("%q is not etcd, zookeeper or valkey", name)
	}
	go w.watch(ctx)
	routes := http.NewServeMux()
	routes.HandleFunc("GET /members", w.report)
	return runClient(ctx, w.system, routes)
}

func (w *memberWatcher) watch(ctx context.Context) {
	down, started, roundsWithoutMajority := w.addresses, false, 0
	for ; ctx.Err() == nil; time.Sleep(watchInterval) {
		down = w.findDown(ctx, down)
		started = started || len(down) == 0
		if !started || 2*len(down) < len(w.addresses) {
			roundsWithoutMajority = 0
			continue
		}
		// One round can see a member just before it returns, and the next member just after it stops.
		roundsWithoutMajority++
		if roundsWithoutMajority == 2 {
			w.mu.Lock()
			w.majorityLost = append(w.majorityLost, fmt.Sprint(down, " were down at ", time.Now().Format(time.TimeOnly)))
			w.mu.Unlock()
		}
	}
}

func (w *memberWatcher) findDown(ctx context.Context, wereDown []string) (down []string) {
	for _, address := range w.addresses {
		conn, err := dial(ctx, address, time.Second)
		if err == nil {
			_ = conn.Close()
		}
		if err == nil && slices.Contains(wereDown, address) {
			_, err = w.system.role(ctx, address)
		}
		if err != nil {
			down = append(down, address)
		}
	}
	return down
}

func (w *memberWatcher) report(response http.ResponseWriter, r *http.Request) {
	var members verdict.Members
	for _, address := range w.addresses {
		leader, err := w.system.role(r.Context(), address)
		switch {
		case err != nil:
			members.NotServing = append(members.NotServing, fmt.Sprintf("%s: %v", podOf(address), err))
		case leader:
			members.Leaders = append(members.Leaders, podOf(address))
		}
	}
	w.mu.Lock()
	members.MajorityLost = slices.Clone(w.majorityLost)
	w.mu.Unlock()
	reply(response, members)
}
