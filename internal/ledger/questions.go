package ledger

import (
	"slices"
	"time"

	"echelon.dev/echelon/internal/reason"
)

// Consultation is the section through which the operators of several clusters ask each other about their own pods,
// which may be out of each other's reach. It is edited by the guard.
type Consultation struct {
	// Questions has at most one entry for each Topic.
	Questions []Question `json:"questions,omitempty"`
}

// AboutNodes is the subject of a question whether the pods that read Ready really run. Any other subject is the
// name of a check.
const AboutNodes = "nodes"

// Topic says which cluster asks which, and about what.
type Topic struct {
	From  string `json:"from"`
	To    string `json:"to"`
	About string `json:"about"`
}

// Question is the latest question on a topic, with the latest answer. All of its times are by the clock of the cluster
// that asks, so that the age of an answer does not depend on another cluster's.
type Question struct {
	Topic
	// Asked is when the question was last asked, and Since is from when it has been waiting for an answer.
	Asked time.Time `json:"asked"`
	Since time.Time `json:"since"`
	// Answered is the value of Asked that the other operator had read before it looked at its pods.
	Answered time.Time `json:"answered,omitzero"`
	Answer
}

// Answer is what an operator has found out about its own pods.
type Answer struct {
	// Objection says why a check does not pass, or is empty if it does. Failed means that it got no yes or no.
	Objection string `json:"objection,omitempty"`
	Failed    bool   `json:"failed,omitempty"`
	// Dead holds the nodes whose pods count as down, by the names that they have in their own cluster.
	Dead map[string]DeadNode `json:"dead,omitempty"`
}

// DeadNode is why a node's pods count as down.
type DeadNode struct {
	Code     reason.Code `json:"code"`
	Evidence string      `json:"evidence"`
}

// Open reports whether the latest question has yet to be answered.
func (q Question) Open() bool { return !q.Asked.Equal(q.Answered) }

// clockTolerance is how far the clocks of one cluster's operators and users may be ahead.
const clockTolerance = 5 * time.Second

// AnsweredSince reports whether the answer is to a question that was asked at or after that time.
func (q Question) AnsweredSince(since, now time.Time) bool {
	return !q.Answered.Before(since) && q.Answered.Before(now.Add(clockTolerance))
}

// Question returns the question on a topic. It is not Open if none was asked.
func (c Consultation) Question(topic Topic) Question {
	if i := slices.IndexFunc(c.Questions, func(q Question) bool { return q.Topic == topic }); i >= 0 {
		return c.Questions[i]
	}
	return Question{Topic: topic}
}

// Ask asks a question, or repeats it. Copies of the ledger are not affected.
func (c *Consultation) Ask(topic Topic, now time.Time) {
	q := c.Question(topic)
	if !q.Open() || q.Since.After(now) {
		q.Since = now.UTC()
	}
	q.Asked = now.UTC()
	c.put(q)
}

// Reply answers a question as it was read. It may have been repeated since, and then stays open. Copies of the ledger
// are not affected.
func (c *Consultation) Reply(read Question, answer Answer) {
	q := c.Question(read.Topic)
	// Another replica may have answered a later question already.
	if q.Open() && (q.Asked.Equal(read.Asked) || read.Asked.After(q.Answered)) {
		q.Answered, q.Since, q.Answer = read.Asked, q.Asked, answer
		c.put(q)
	}
}

func (c *Consultation) put(q Question) {
	c.Questions = append(without(c.Questions, func(other Question) bool { return other.Topic == q.Topic }), q)
}
