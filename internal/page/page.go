// Package page is the status page: static files that draw /status.json in the browser.
package page

import (
	"embed"
	"net/http"
	"strings"
)

//go:embed assets
var assets embed.FS

// policy is the Content-Security-Policy. It keeps the page from loading anything from another
// origin, and from turning text into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; " +
	"base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"

// Handler serves /status and the paths below it, and redirects / there. Every link is relative, so the page also
// works behind a proxy that adds a prefix.
func Handler() http.Handler {
	routes := http.NewServeMux()
	for path, file := range map[string]string{
		"/status": "page.html", "/status/page.css": "page.css", "/status/page.js": "page.js",
		"/status/card.js": "card.js", "/status/dom.js": "dom.js", "/status/groups.js": "groups.js",
		"/status/reasons.js": "reasons.js", "/status/time.js": "time.js", "/status/zone.js": "zone.js",
		"/status/rolloutgroup.js": "rolloutgroup.js",
	} {
		routes.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Security-Policy", policy)
			w.Header().Set("X-Content-Type-Options", "nosniff")
			w.Header().Set("Cache-Control", "no-cache")
			http.ServeFileFS(w, r, assets, "assets/"+file)
		})
	}
	for path, location := range map[string]string{"/": "status", "/status/": "../status"} {
		routes.HandleFunc("GET "+path+"{$}", func(w http.ResponseWriter, r *http.Request) {
			// http.Redirect would make the location absolute.
			w.Header().Set("Location", strings.TrimSuffix(location+"?"+r.URL.RawQuery, "?"))
			w.WriteHeader(http.StatusFound)
		})
	}
	return routes
}
