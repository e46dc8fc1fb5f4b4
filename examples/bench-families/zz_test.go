package main
import ("testing";"os";"fmt";"time";"runtime/pprof";"math/rand/v2";"strings";"slices"
"github.com/eaglet/eaglet/backend/cpu"
"github.com/eaglet/eaglet/speculative/engine")
func TestZZ(t *testing.T){
 for _, mode := range strings.Split(os.Getenv("MODES"),",") {
 b,_:=cpu.New(cpu.Options{Threads:2,RepackAtOnce:true})
 o:=options; o.Backend=b
 if mode=="file" {o.Backend=inPlace{b}}
 e,err:=engine.Open(t.Context(),"/tmp/w24/oss/m/gpt-oss",o); if err!=nil{t.Fatal(err)}
 run:=func(p,n int) time.Duration{ ids:=make([]int,p); for i:=range ids{ids[i]=rand.IntN(50000)}; s:=time.Now(); gen(t,e,ids,n); return time.Since(s)}
 run(256,2)
 for _,c:=range []struct{name string;p,n,r int}{{"decode",1,12,7},{"prompt",512,1,3}}{
 f,_:=os.Create("/tmp/w24/oss/"+mode+c.name+".prof"); pprof.StartCPUProfile(f)
 var v []int
 for range c.r { v=append(v,int(float64(max(c.p,c.n))/run(c.p,c.n).Seconds()*10)) }
 pprof.StopCPUProfile(); slices.Sort(v); fmt.Println(mode,c.name,v)
 }
 e.Close(); b.Close()
 }
}
func gen(t *testing.T,e *engine.Engine,ids []int,n int){ for _,err:=range e.GenerateTokens(t.Context(),ids,engine.Request{MaxTokens:n,IgnoreEnd:true}){ if err!=nil{t.Fatal(err)} } }
