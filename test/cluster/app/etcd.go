package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"time"
)

// etcd is the client URLs of the members. It speaks to their JSON gateway.
type etcd []string

func encode(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func (members etcd) write(ctx context.Context, key string) ([]copyOf, error) {
	return writeToAny(members, key, func(member string) error {
		_, err := post(ctx, 2*time.Second, member+"/v3/kv/put", fmt.Sprintf(`{"key": %q}`, encode(key)))
		return err
	})
}

func (members etcd) read(ctx context.Context) (map[copyOf]bool, error) {
	everything := fmt.Sprintf(`{"key": %q, "range_end": %[1]q}`, encode("\x00"))
	existing := map[copyOf]bool{}
	for _, member := range members {
		body, err := post(ctx, 10*time.Second, member+"/v3/kv/range", everything)
		if err != nil {
			return nil, err
		}
		var answer struct{ KVs []struct{ Key []byte } }
		if err := json.Unmarshal(body, &answer); err != nil {
			return nil, err
		}
		for _, entry := range answer.KVs {
			existing[copyOf{member, string(entry.Key)}] = true
		}
	}
	return existing, nil
}

// role reads a key first, which only a member of a working quorum can do.
func (etcd) role(ctx context.Context, address string) (bool, error) {
	gateway := "http://" + address + "/v3"
	if _, err := post(ctx, time.Second, gateway+"/kv/range", fmt.Sprintf(`{"key": %q}`, encode("any"))); err != nil {
		return false, err
	}
	body, err := post(ctx, time.Second, gateway+"/maintenance/status", "{}")
	if err != nil {
		return false, err
	}
	var status struct {
		Header struct {
			Member string `json:"member_id"`
		}
		Leader string
	}
	if err := json.Unmarshal(body, &status); err != nil {
		return false, err
	}
	return status.Leader == status.Header.Member, nil
}
