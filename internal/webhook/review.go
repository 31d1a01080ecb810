// Package webhook serves the admission webhooks. It decodes a review, applies the same rules that the controller
// uses, and responds. It sends no write for the object under admission.
package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/display"
)

// MaxReview is the size limit of a review. It has room for two objects of the 3 MiB that the API server accepts, and
// for their envelope.
const MaxReview = 7 << 20

// Request is an admission request. It also serves for admission.k8s.io/v1beta1, which has the same fields.
type Request = admissionv1.AdmissionRequest

// Response is an admission response. Like Request, it serves for both API versions.
type Response = admissionv1.AdmissionResponse

// Decide answers one review.
type Decide func(context.Context, *Request) *Response

func allow(warnings ...string) *Response { return &Response{Allowed: true, Warnings: warnings} }

// deny returns a denial. A code of 0 leaves the code to the API server, which uses 400.
func deny(code int, format string, args ...any) *Response {
	status := &metav1.Status{Code: int32(code), Message: fmt.Sprintf(format, args...)} //nolint:gosec // an HTTP status
	switch code {
	case http.StatusTooManyRequests:
		status.Reason = metav1.StatusReasonTooManyRequests
	case http.StatusConflict:
		status.Reason = metav1.StatusReasonConflict
	}
	return &Response{Result: status}
}

// Handler serves a decision over HTTP. timeout is the server's limit for a whole request.
func Handler(decide Decide, timeout time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		limit := timeout
		if requested, err := time.ParseDuration(r.URL.Query().Get("timeout")); err == nil && requested > 0 {
			limit = min(limit, requested)
		}
		deadline := time.Now().Add(limit * 9 / 10)
		ctx, cancel := context.WithDeadline(r.Context(), deadline)
		defer cancel()
		// A slow body has to fail while there is still time to say so.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(limit / 2))
		review, status, err := readReview(w, r)
		if err != nil {
			http.Error(w, err.Error(), status)
			return
		}
		_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
		response := decide(ctx, review.Request)
		response.UID = review.Request.UID
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response})
	})
}

func readReview(w http.ResponseWriter, r *http.Request) (*admissionv1.AdmissionReview, int, error) {
	if media := r.Header.Get("Content-Type"); media != "application/json" {
		return nil, http.StatusBadRequest,
			fmt.Errorf("the Content-Type is %q; send an AdmissionReview as exactly application/json", display.Truncate(media))
	}
	tooLarge := fmt.Errorf("the review is larger than the limit of %d MiB", MaxReview>>20)
	if r.ContentLength > MaxReview {
		return nil, http.StatusRequestEntityTooLarge, tooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxReview))
	if _, exceeded := errors.AsType[*http.MaxBytesError](err); exceeded {
		return nil, http.StatusRequestEntityTooLarge, tooLarge
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, http.StatusRequestTimeout, errors.New("the review did not arrive within half of the request's time")
	}
	review := &admissionv1.AdmissionReview{}
	if err == nil {
		err = json.Unmarshal(body, review)
	}
	switch {
	case err != nil:
		err = fmt.Errorf("the body is not an AdmissionReview: %s", display.Printable(err.Error()))
	case review.Kind != "AdmissionReview" ||
		(review.APIVersion != "admission.k8s.io/v1" && review.APIVersion != "admission.k8s.io/v1beta1"):
		err = fmt.Errorf("the body has kind %q and apiVersion %q; send an AdmissionReview of admission.k8s.io/v1 or v1beta1",
			display.Truncate(review.Kind), display.Truncate(review.APIVersion))
	case review.Request == nil:
		err = errors.New("the AdmissionReview has no request")
	}
	return review, http.StatusBadRequest, err
}
