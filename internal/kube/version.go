package kube

import "k8s.io/apimachinery/pkg/util/resourceversion"

// Newer reports whether resource version a is later than b, for one resource. An aggregated API may use versions that
// have no order. Any version that differs from b then counts as newer.
func Newer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return order > 0 || (err != nil && a != b)
}

// Later is like Newer, but is false for versions that have no order.
func Later(a, b string) bool {
	order, _ := resourceversion.CompareResourceVersion(a, b)
	return order > 0
}
