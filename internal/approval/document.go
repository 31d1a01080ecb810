package approval

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Sign returns the signature of a document that the operator stores where others can write.
func (a *Approvals) Sign(ctx context.Context, document []byte) (string, error) {
	key, err := a.key(ctx, true)
	if err != nil {
		return "", err
	}
	return signDocument(key, document), nil
}

// Signed reports whether Sign has made the signature for that document.
func (a *Approvals) Signed(ctx context.Context, document []byte, signature string) (bool, error) {
	key, err := a.key(ctx, false)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil && hmac.Equal([]byte(signature), []byte(signDocument(key, document))), err
}

// signDocument starts with a byte that no spec's text starts with, so that neither signature can pass for the other.
func signDocument(key, document []byte) string {
	return sign(key, sha256.Sum256(append([]byte{0}, document...)))
}
