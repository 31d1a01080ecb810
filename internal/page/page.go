// Package page is the status page.
package page

import "net/http"

// Handler serves /status and what lies under it.
func Handler() http.Handler { return http.RedirectHandler("/status.json", http.StatusFound) }
