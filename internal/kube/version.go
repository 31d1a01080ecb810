package kube

import "k8s.io/apimachinery/pkg/util/resourceversion"

// Older reports whether resource version a is known to precede b, for one resource.
func Older(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order < 0
}
