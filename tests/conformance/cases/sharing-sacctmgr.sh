# Accounts, users and QOS: what sacctmgr reports, and what is inherited.
manage() { try sacctmgr -i "$@"; }
manage add account lab Description="The Lab" Organization=uni fairshare=30
manage add account speech,vision parent=lab GrpTRES=gres/gpu=3 MaxJobs=2
manage add account vision
manage add qos urgent priority=100 MaxTRESPU=gres/gpu=2,cpu=4 MaxWall=1:00:00 preempt=normal flags=DenyOnLimit
manage add user daemon account=vision fairshare=5 qos=normal,urgent defaultqos=urgent
manage create user name=bin DefaultAccount=speech Account=speech,vision
manage modify account where name=speech set fairshare=7
manage modify user where name=daemon account=vision set MaxJobs=1 GrpTRESMins=gres/gpu=100
manage modify user bin set defaultaccount=vision
manage modify qos urgent set priority=50 GraceTime=90
manage modify account nowhere set fairshare=7
sacctmgr show account lab,speech,vision
sacctmgr show user bin,daemon
sacctmgr show qos urgent
sacctmgr show assoc where account=vision user=daemon
sacctmgr -P list assoc account=lab,speech,vision format=account,user,share,qos,maxjobs,grptres,parentname | sort
sacctmgr -p show user daemon withassoc
sshare -a -A vision -o Account,User,RawShares,NormShares | sort
for bad in "modify account lab set qos+=missing" "modify qos normal set preempt=urgent" "add account x parent=missing"; do
  sacctmgr -i $bad >/dev/null 2>&1
  echo "$bad: exit $?"
done
manage delete user daemon account=vision
manage delete user bin
manage delete account speech
manage delete account nowhere
manage delete qos urgent
sacctmgr -i -Q delete account vision >/dev/null
sacctmgr -i -Q delete account lab >/dev/null
