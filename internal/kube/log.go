package kube

import (
	"context"
	"errors"
	"log/slog"
)

// WithoutCancellations drops the records about a cancelled request. client-go logs one as an error if the answer had
// begun to arrive, and Echelon cancels a request whenever a newer count has made it pointless.
type WithoutCancellations struct{ slog.Handler }

// Handle implements slog.Handler.
func (h WithoutCancellations) Handle(ctx context.Context, record slog.Record) error {
	for attr := range record.Attrs {
		if err, isError := attr.Value.Any().(error); isError && errors.Is(err, context.Canceled) {
			return nil
		}
	}
	return h.Handler.Handle(ctx, record)
}
