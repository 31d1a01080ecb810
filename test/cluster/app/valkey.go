package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
)

// valkey is the addresses of the members of one shard.
type valkey []string

// write takes the primary's OK as a promise. It does not use WAIT, so a careless failover shows as lost writes.
func (members valkey) write(ctx context.Context, key string) ([]copyOf, error) {
	return writeToAny(members, key, func(member string) error {
		_, err := askValkey(ctx, member, "SET "+key+" 1") // a replica refuses with MOVED
		return err
	})
}

// read writes a marker first. Replication keeps the order, so a member with the marker has all that it will get.
func (members valkey) read(ctx context.Context) (map[copyOf]bool, error) {
	marker := fmt.Sprint("marker-", time.Now().UnixNano())
	if _, err := members.write(ctx, marker); err != nil {
		return nil, err
	}
	existing := map[copyOf]bool{}
	for _, member := range members {
		keys, err := listKeysWith(ctx, member, marker)
		if err != nil {
			return nil, err
		}
		for _, key := range keys {
			existing[copyOf{member, key}] = true
		}
	}
	return existing, nil
}

func listKeysWith(ctx context.Context, member, marker string) ([]string, error) {
	for range 20 {
		keys, err := askValkey(ctx, member, "KEYS *")
		if err != nil || slices.Contains(keys, marker) {
			return keys, err
		}
		time.Sleep(100 * time.Millisecond)
	}
	return nil, fmt.Errorf("%s does not receive the primary's writes", member)
}

// role uses the command ROLE. A replica's answer is "slave", the primary's host and port, and the link's state.
func (valkey) role(ctx context.Context, address string) (bool, error) {
	answer, err := askValkey(ctx, address, "ROLE")
	switch {
	case err != nil:
		return false, err
	case slices.Contains(answer, "master"):
		return true, nil
	case slices.Contains(answer, "connected"):
		return false, nil
	}
	return false, fmt.Errorf("ROLE answered %q", answer)
}

// askValkey sends one command, and returns the strings and numbers of the answer as a flat list.
func askValkey(ctx context.Context, address, command string) ([]string, error) {
	conn, err := dial(ctx, address, 2*time.Second)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	if _, err := io.WriteString(conn, command+"\r\n"); err != nil {
		return nil, err
	}
	var values []string
	lines := bufio.NewReader(conn)
	for missing := 1; missing > 0; missing-- {
		line, err := lines.ReadString('\n')
		if err != nil {
			return nil, err
		}
		switch text := strings.TrimSpace(line[1:]); line[0] {
		case '-':
			return nil, fmt.Errorf("%s: %s", address, text)
		case '*':
			elements, err := strconv.Atoi(text)
			if err != nil {
				return nil, err
			}
			missing += elements
		case '$': // the string follows, and none that these commands return has a line break
			value, err := lines.ReadString('\n')
			if err != nil {
				return nil, err
			}
			values = append(values, strings.TrimSpace(value))
		default:
			values = append(values, text)
		}
	}
	return values, nil
}
