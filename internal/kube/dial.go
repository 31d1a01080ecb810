package kube

import (
	"net/http"

	"k8s.io/client-go/rest"
)

// Dialer makes clients that share one connection, and keeps the first error.
type Dialer struct {
	Config *rest.Config
	Client *http.Client
	Err    error
}

// Dial makes one client, unless an earlier one has failed.
func Dial[T any](d *Dialer, connect func(*rest.Config, *http.Client) (T, error)) (client T) {
	if d.Err == nil {
		client, d.Err = connect(d.Config, d.Client)
	}
	return client
}
